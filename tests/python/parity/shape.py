from parity import Case, integers

SHAPE = (3, 5, 4)


def case(call, *inputs, **options):
    return Case(call, *(inputs or [SHAPE]), **options)


def reshaped_in_place(fw, x):
    y = x * 2
    earlier, part = y.flatten(), y[...]
    part.unsqueeze_(-1).mul_(3)
    return y.unsqueeze_(0).transpose_(0, -1).squeeze_().add_(1), earlier, part


CASES = {
    "combinations": Case(
        lambda fw, x: tuple(fw.combinations(x, r, w) for r in (1, 2, 3, 5) for w in (False, True)),
        (4,),
    ),
    "pdist": Case(lambda fw, x: fw.pdist(x), (4, 3), skip="empty"),  # PyTorch crashes on that
    "fill-and-apply": Case(
        lambda fw, x: (fw.fill(x, 2), x.detach().cpu().clone().apply_(abs)), (2, 3)
    ),
    "view": case(lambda fw, x: (x.contiguous().view(-1), x.view(x.shape), x.view_as(x))),
    "view-spread": case(lambda fw, x: x.contiguous().view(3, -1, 2)),
    "view-dtype": Case(lambda fw, x: x.contiguous().view(fw.int16), SHAPE, gradient=False),
    "reshape": case(lambda fw, x: (x.reshape(-1, 2), fw.reshape(x, [3, 20]), x.reshape_as(x.mT))),
    "flatten": case(lambda fw, x: (x.flatten(), fw.flatten(x, start_dim=-1), x.ravel())),
    "flatten-part": case(lambda fw, x: (x.flatten(0, 1), x.unflatten(2, (-1, 2)))),
    "squeeze": case(lambda fw, x: (x.squeeze(), x.squeeze(0), fw.squeeze(x, -1)), (2, 1, 3, 1)),
    "squeeze-several": case(lambda fw, x: x.squeeze((0, 1, 3)), (2, 1, 3, 1)),
    "unsqueeze": case(lambda fw, x: (x.unsqueeze(0), fw.unsqueeze(x, -1))),
    "in-place": case(reshaped_in_place),
    "permute": case(
        lambda fw, x: (x.permute(2, 0, 1), fw.permute(x, (1, 0, -1)), x.permute([0, 1, 2]))
    ),
    "transpose": case(
        lambda fw, x: (x.transpose(0, -1), fw.transpose(x, -1, 0), x.swapaxes(0, -1))
    ),
    "t": case(lambda fw, x: (x.t(), x.T), (3, 5)),
    "mT": case(lambda fw, x: x.mT, skip="0-d"),
    "movedim": case(lambda fw, x: (x.movedim(0, -1), fw.moveaxis(x, (0, 1), (2, 0)))),
    "expand": case(
        lambda fw, x: (x.expand(2, -1, 6), x.expand_as(x), x.broadcast_to((3, 4))), (3, 1)
    ),
    "broadcast_tensors": case(lambda fw, x, y: fw.broadcast_tensors(x, y), (3, 1), (4,)),
    "broadcast_shapes": case(lambda fw, x: fw.broadcast_shapes(x.shape, (2, 1, 1, 1))),
    "narrow": case(lambda fw, x: (x.narrow(1, 1, 3), x.narrow(-1, -2, 2), x.select(1, -1))),
    "diagonal": case(lambda fw, x: (x.diagonal(), x.diagonal(1, 1, 2), fw.diagonal(x, -1, -1, 0))),
    "unfold": case(lambda fw, x: (x.unfold(1, 3, 1), x.unfold(2, 2, 2))),
    "as_strided": case(lambda fw, x: x.contiguous().as_strided((4, 3), (2, 1), 5)),
    "split": case(lambda fw, x: (x.split(2, dim=1), fw.split(x, [1, 3], -1), x.split(2))),
    "split-one-used": case(lambda fw, x: x.split(2, 1)[1]),
    "chunk": case(lambda fw, x: (x.chunk(3, 1), fw.chunk(x, 2), x.chunk(3, dim=-1))),
    "tensor_split": case(lambda fw, x: (fw.tensor_split(x, 3, 1), x.tensor_split([1, 9], dim=2))),
    "unbind": case(lambda fw, x: (x.unbind(), fw.unbind(x, -1), list(x))),
    "cat": case(lambda fw, x, y: (fw.cat([x, y, x], 1), fw.concat((x, x))), SHAPE, (3, 2, 4)),
    "cat-promotes": case(
        lambda fw, x, i: fw.cat([x, i, x.new_empty(0)]), (3, 2), integers((1, 2), 0, 5)
    ),
    "stack": case(lambda fw, x, y: (fw.stack([x, y]), fw.stack((x, y, x), dim=-1)), SHAPE, SHAPE),
    "stacks": case(
        lambda fw, x: [
            getattr(fw, n)([x, x]) for n in ("hstack", "vstack", "dstack", "column_stack")
        ],
        (3,),
    ),
    "atleast": case(lambda fw, x: (fw.atleast_1d(x), fw.atleast_2d(x), fw.atleast_3d(x)), (3,)),
    "atleast-several": case(
        lambda fw, x, y: (fw.atleast_1d(x, y), fw.atleast_2d([x]), fw.atleast_3d((x, y))), (3,), ()
    ),
    "repeat": case(lambda fw, x: (x.repeat(2, 1, 3), x.repeat((2, 1, 1, 1)))),
    "tile": case(lambda fw, x: (x.tile(2), fw.tile(x, (2, 1, 1, 2)))),
    "repeat_interleave": case(
        lambda fw, x: (x.repeat_interleave(2), fw.repeat_interleave(x, 3, dim=-1))
    ),
    "repeat_interleave-counts": case(
        lambda fw, x, n: (x.repeat_interleave(n, dim=0), fw.repeat_interleave(n)),
        *(SHAPE, integers((3,), 0, 4)),
    ),
    "flip": case(lambda fw, x: (x.flip(0), fw.flip(x, [-1]))),
    "flip-several": case(
        lambda fw, x: (x.flip(0, 2), x.fliplr(), x.flipud(), x.rot90(), fw.rot90(x, 3, (1, 2)))
    ),
    "roll": case(lambda fw, x: (x.roll(7), fw.roll(x, (1, -6), (0, 1)), x.roll(shifts=-1, dims=2))),
    "triangles": case(
        lambda fw, x: (x.tril(), fw.triu(x, 1), fw.tril(x, diagonal=-1), x.clone().triu_())
    ),
    "diag": case(lambda fw, x: (fw.diag(x), x.diag(-1), fw.diag(x[:, 0], 2), x.trace()), (3, 5)),
    "diag_embed": case(lambda fw, x: (fw.diag_embed(x), x.diag_embed(1, 0, 2)), (3, 5)),
    "block_diag": case(lambda fw, x, y: fw.block_diag(x, y), (3, 2), (4,)),
    "meshgrid": case(
        lambda fw, x, y: (fw.meshgrid(x, y, indexing="ij"), fw.meshgrid([x, y], indexing="xy")),
        *((3,), (4,)),
    ),
    "cartesian_prod": case(lambda fw, x, y: fw.cartesian_prod(x, y), (3,), (4,)),
    "clone": case(lambda fw, x: (x.clone(), fw.clone(x), x.contiguous(), x.detach())),
    "channels_last": case(
        lambda fw, x: (
            y := x.contiguous(memory_format=fw.channels_last),
            y.stride(),
            (y + 1).stride(),
        ),
        (2, 3, 4, 5),
        skip="empty",
    ),
    "casts": case(
        lambda fw, x: (
            x.float(),
            x.double(),
            x.to(fw.float64),
            x.long(),
            x.int(),
            x.bool(),
            x.abs().byte(),
            x.abs().byte(memory_format=fw.contiguous_format).is_contiguous(),
            x.char(memory_format=fw.contiguous_format),
        )
    ),
    "narrow-casts": Case(lambda fw, x: (x.half(), x.bfloat16(), x.type_as(x.half())), SHAPE),
    "type": case(lambda fw, x: (x.cpu().type(), x.type(fw.float64), x.type("torch.LongTensor"))),
    "attributes": case(
        lambda fw, x: (
            (x.shape, x.size(), x.ndim, x.dim(), x.numel(), fw.numel(x), x.nelement(), x.nbytes),
            (x.element_size(), x.itemsize, x.is_contiguous(), x.is_leaf, x.is_sparse, x.dtype),
            (x.is_floating_point(), fw.is_floating_point(x), fw.is_complex(x), fw.is_tensor(x)),
        )
    ),
    "strides": case(
        lambda fw, x: (x.stride(), x.stride(-1), x[1:].storage_offset(), len(x)), skip="empty"
    ),
    "to-python": case(lambda fw, x: (x.tolist(), x.sum().long().item(), bool(x.sum() > 0))),
    "numbers": case(
        lambda fw, x: (float(x), int(x), x.item(), f"{x.sum():.2f}", [5, 6][x.bool().long()]), (1,)
    ),
    "resize": Case(
        lambda fw, x: (
            x.contiguous().clone().resize_(2, 2),
            x.contiguous().clone().resize_(70)[:60],
            x.new().resize_as_(x).shape,
            x.new().set_(x),
        ),
        SHAPE,
        gradient=False,
        skip="empty 0-d",
    ),
    "diagonals": case(
        lambda fw, x: (x.diagflat(1), x.clone().fill_diagonal_(2), x.adjoint(), x.mH),
        (3, 3),
        skip="0-d",
    ),
    "fill_diagonal-cube": case(
        lambda fw, x: x.clone().fill_diagonal_(2), (3, 3, 3), gradient=False, skip="empty 0-d"
    ),
    "storage": case(
        lambda fw, x: (
            x[1:].untyped_storage().nbytes(),
            x.new_zeros(999).untyped_storage().__sizeof__() > 999,
            x[1:].data_ptr() - x.untyped_storage().data_ptr(),
        ),
        skip="empty",
    ),
    "tensor_split-tensor": case(
        lambda fw, x: (x.tensor_split(fw.tensor([2]), 1), x.tensor_split(fw.tensor(2)))
    ),
    "hsplit": case(lambda fw, x: (fw.hsplit(x, [2]), fw.vsplit(x, 3), x.size(dim=None))),
}
