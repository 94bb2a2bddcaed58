import numpy as np

from parity import Case

DATA = {
    "floats": [[1.5, 2], [3, 4]],
    "integers": (1, 2),
    "bools": [True, False],
    "mixed": [True, 2],
    "number": 2.5,
    "complex": [1 + 2j, 3],
    "nothing": [[], []],
    "range": range(3),
    "array": np.arange(6.0).reshape(2, 3).T,
    "arrays": [np.ones(2, np.int16), np.zeros(2, np.int16)],
    "numpy-scalars": [np.float64(1), np.float32(2)],
    "numpy-scalar": np.int32(7),
    "half-array": np.ones(2, np.float16),
    "large": [2**62 + 1],
}


def from_data(data):
    return Case(lambda fw: (fw.tensor(data), fw.as_tensor(data)))


def on_device(call):
    return Case(
        lambda fw, x: call(fw, {"device": x.device}),
        (1,),
        skip="float64 bfloat16 int64 strided empty 0-d",
    )


def kinds(*tensors):
    return [(x.shape, x.dtype, x.requires_grad) for x in tensors]


CASES = {
    **{f"tensor-{name}": from_data(data) for name, data in DATA.items()},
    "tensor-keywords": on_device(
        lambda fw, on: (
            fw.tensor([1, 2], dtype=fw.float64, requires_grad=True, **on),
            fw.tensor([1.7, -2.7], dtype=fw.int32, **on),
            fw.tensor([0.1], dtype=fw.float64, **on),
            fw.tensor([fw.ones(()), fw.ones(1)], **on),
        )
    ),
    "constructors": Case(
        lambda fw: (
            (
                fw.Tensor([2, 3]),
                fw.FloatTensor([[1, 2]]),
                fw.LongTensor([4]),
                fw.Tensor(np.ones(2)),
            ),
            kinds(fw.Tensor(2, 3), fw.Tensor(), fw.LongTensor(2), fw.FloatTensor(fw.Size([1, 2]))),
            isinstance(fw.ones(1), fw.FloatTensor),
            isinstance(fw.ones(1), fw.LongTensor),
        )
    ),
    "filled": on_device(
        lambda fw, on: (
            (fw.zeros(2, 3, **on), fw.ones((2,), dtype=fw.int8, **on), fw.zeros(size=[0, 2], **on)),
            (fw.full((2,), 3, **on), fw.full([1], 0.5, **on), fw.full((), True, **on)),
            (fw.eye(2, **on), fw.eye(2, 3, dtype=fw.int64, **on), kinds(fw.empty(2, 1, **on))),
        )
    ),
    "ranges": on_device(
        lambda fw, on: (
            (
                fw.arange(4, **on),
                fw.arange(1, 9, 3, **on),
                fw.arange(3, 0, -1, **on),
                fw.arange(0, **on),
            ),
            (
                fw.arange(0, 1, 0.25, **on),
                fw.arange(3.0, **on),
                *(fw.arange(0.5, 5.5, 1.5, dtype=kind, **on) for kind in (fw.int32, fw.int64)),
                *(fw.linspace(0.5, 47, count, dtype=fw.int64, **on) for count in (2, 7, 48)),
                fw.arange(3, dtype=fw.float16, **on),
            ),
            (
                fw.linspace(-1, 1, 5, **on),
                fw.linspace(2, 3, steps=1, **on),
                fw.logspace(0, 2, 3, **on),
            ),
            [
                indices(rows, columns, offset, **on)
                for indices in (fw.tril_indices, fw.triu_indices)
                for rows, columns in ((3, 4), (5, 2), (0, 3), (3, 0))
                for offset in (-9, -2, 0, 1, 9)
            ],
        )
    ),
    "like": Case(
        lambda fw, x: (
            (fw.zeros_like(x), fw.ones_like(x, dtype=fw.int32), fw.full_like(x, 2)),
            kinds(fw.empty_like(x), x.new_empty(2), x.new(2, 1), x.new()),
            (
                x.new_zeros(2, 1),
                x.new_ones((2,)),
                x.new_full((2,), 3),
                x.new_tensor([1, 2]),
                x.new([4]),
            ),
        ),
        (3, 2),
    ),
    "random-kinds": Case(
        lambda fw, x: kinds(
            *(fw.rand(2, 3), fw.randn((2,), dtype=x.dtype), fw.randint(5, (2,)), fw.randperm(3)),
            *(
                fw.rand_like(x),
                fw.randn_like(x),
                fw.randint_like(x, 1, 3),
                fw.normal(0, 1, size=(2,)),
            ),
            *(fw.normal(x, 2.0), fw.bernoulli(x.sigmoid()), fw.multinomial(x.exp(), 1)),
        ),
        (3, 2),
        gradient=False,
    ),
    "limits": Case(
        lambda fw: (
            [repr(fw.finfo(t)) for t in (fw.half, fw.bfloat16, fw.float, fw.double)],
            [repr(fw.iinfo(t)) for t in (fw.uint8, fw.int8, fw.int16, fw.uint16, fw.int, fw.long)],
            (
                fw.finfo().max,
                fw.finfo(float).eps,
                fw.iinfo(int).max,
                fw.finfo(fw.float64).tiny,
                fw.pi,
                fw.inf,
                fw.nan,
            ),
        )
    ),
    "value-types": Case(
        lambda fw: [
            repr(value)
            for value in (
                *(
                    fw.float32,
                    fw.channels_last,
                    fw.preserve_format,
                    fw.device("cuda", 1),
                    fw.device("cpu"),
                ),
                *(fw.Size([2, 3, 4])[1:], fw.Size([2]) + fw.Size([3]), fw.Size([2, 3]).numel()),
                *(fw.device("cuda").index, fw.promote_types(fw.int8, fw.uint8)),
            )
        ]
    ),
    "printing": Case(
        lambda fw: [
            repr(x)
            for x in (
                *(
                    fw.tensor([1.0, 2.5]),
                    fw.tensor([[1, -20], [3, 4]]),
                    fw.tensor(3.0),
                    fw.tensor([True, False]),
                ),
                *(
                    fw.tensor([1e-5, 1.0]),
                    fw.tensor([1e9, 2.0]),
                    fw.tensor([fw.nan, fw.inf, 1.0]),
                    fw.zeros(0, 2),
                ),
                *(
                    fw.arange(30.0),
                    fw.arange(2000).view(2, 10, 100),
                    fw.ones(2, dtype=fw.half),
                    fw.zeros(0).long(),
                ),
                *(
                    fw.ones(1, requires_grad=True),
                    fw.ones(1, requires_grad=True) * 2,
                    fw.tensor([1 + 2j, -0.5j]),
                ),
                *(fw.linspace(0, 1, 8, dtype=fw.double), fw.empty(2, device="meta"), fw.zeros(2)),
            )
        ]
    ),
    "windows": on_device(
        lambda fw, on: (
            fw.hann_window(8, **on),
            fw.hamming_window(5, False, **on),
            fw.blackman_window(6, **on),
            fw.hann_window(1, **on),
        )
    ),
}
