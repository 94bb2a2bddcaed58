from parity import Case, given

POSITIONS = given([[2, 0, 2, 1, 0], [1, 3, 1, 0, 2]], "int64")  # one comes twice
SIZE = 3, 4


def shown(fw, x):
    """A sparse result as its layout and its dense form."""
    if isinstance(x, tuple | list):
        return [shown(fw, item) for item in x]
    if isinstance(x, fw.Tensor) and x.layout != fw.strided:
        return x.layout, x.sparse_dim(), x.to_dense()
    return x


def case(call, *inputs, rows=(), skip="", **options):
    """`call` first gets an uncoalesced tensor [3, 4, *rows]."""

    def run(fw, positions, values, *others):
        x = fw.sparse_coo_tensor(positions.contiguous(), values.contiguous(), (*SIZE, *rows))
        return shown(fw, call(fw, x, *others))

    return Case(run, POSITIONS, (5, *rows), *inputs, skip=f"empty 0-d bfloat16 {skip}", **options)


def values_only(call, *inputs, **options):
    """PyTorch has no gradient for these."""
    return case(call, *inputs, gradient=False, **options)


def once(call, *inputs):
    """PyTorch loses terms of these second derivatives, so test_sparse.py checks ours."""
    return case(call, *inputs, skip="float64")


def parts(fw, x):
    tidy = x.coalesce()
    facts = x.is_sparse, x.shape, x._nnz(), tidy._nnz(), x.dense_dim(), x.is_coalesced()
    return facts, tidy.is_coalesced(), x._indices(), x._values(), tidy.indices(), tidy.values()


def compressed(fw, x):
    csr, csc = x.to_sparse_csr(), x.to_sparse_csc()
    rows = csr.crow_indices(), csr.col_indices(), csr.values()
    columns = csc.ccol_indices(), csc.row_indices(), csc.values()
    again = (
        fw.sparse_csr_tensor(rows[0].int(), rows[1].int(), rows[2]),
        fw.sparse_csc_tensor(*columns, SIZE),
    )
    others = csr.t(), csr.to_sparse_coo(), csc.to_sparse_csr(), csr + csr, csr * 2, csr.abs()
    return rows, columns, again, again[0].col_indices(), others, csr.is_sparse, csr.is_sparse_csr


def in_place(fw, x, dense):
    y, total = x.clone(), dense.clone()
    y *= 2
    y.add_(x, alpha=3).neg_()
    total += x
    return y, total.sub_(y, alpha=2), x.clone().zero_(), fw.zeros_like(x), x.clone().copy_(y)


def leaf(fw, x, dense):
    x = x.detach().coalesce().double().requires_grad_()
    (fw.sparse.mm(x, dense.detach().double()).sum() + fw.sparse.sum(x * x)).backward()
    return x.is_leaf, x.grad, x.grad.coalesce().indices()


def lookups(fw, table, ids):
    table = table.detach().double().requires_grad_()
    rows = fw.nn.functional.embedding(ids, table, padding_idx=1, sparse=True)
    bags = fw.nn.functional.embedding_bag(ids, table, sparse=True)
    picked = table.gather(0, ids[:, :3], sparse_grad=True)
    losses = (
        rows.square().sum() + bags.sum(),
        picked.square().sum(),
        rows.sum() + table.square().sum(),
    )
    return shown(fw, [fw.autograd.grad(y, table, retain_graph=True) for y in losses])


def older_names(fw, x, dense):
    indices, values = x._indices().cpu(), x._values().cpu()
    made = fw.sparse.FloatTensor(indices, values.float(), x.shape), fw.sparse.LongTensor(2, 3)
    checks = isinstance(made[0], fw.sparse.FloatTensor), made[0].type()
    return made, checks, x.new(x._indices(), x._values() * 2, x.size()), fw.spmm(x, dense)


def segments(fw, x, offsets):
    offsets = offsets.contiguous()
    rows = fw._convert_indices_from_csr_to_coo(offsets, offsets.new_zeros(5))
    return (
        [fw._segment_reduce(x, how, offsets=offsets, initial=0) for how in ("sum", "mean")],
        [fw._segment_reduce(x, how, lengths=offsets.diff()) for how in ("max", "min")],
        (rows, fw._convert_indices_from_coo_to_csr(rows[0], 4, out_int32=True)),
    )


CASES = {
    "segments": Case(segments, (5, 2), given([0, 2, 2, 5], "int64"), skip="empty 0-d"),
    "parts": case(parts),
    "hybrid": case(lambda fw, x: (parts(fw, x), fw.sparse.sum(x, (0, 2))), rows=(2,)),
    "compressed": values_only(compressed),
    "from-dense": Case(
        lambda fw, x: shown(
            fw, (x.relu().to_sparse(), x.relu().to_sparse(1), x[0].to_sparse_csr())
        ),
        (2, 3, 4),
        skip="empty 0-d",
    ),
    "sparse_mask": case(lambda fw, x, y: y.sparse_mask(x.detach().coalesce()), SIZE),
    "arithmetic": case(lambda fw, x, y: (y + x, y - x * 2, x + x, -x / 4, x * x), SIZE),
    "with-dense": values_only(
        lambda fw, x, y: (x * y, y * x, x * y[0], x.pow(2), x.double()), SIZE
    ),
    "functions": values_only(lambda fw, x: [f(x) for f in (fw.abs, fw.sin, fw.tanh, fw.square)]),
    "in-place": values_only(in_place, SIZE),
    "mm": once(lambda fw, x, y: (fw.sparse.mm(x, y), x.t() @ (x @ y), fw.mm(x, y)), (4, 2)),
    "addmm": once(lambda fw, x, y, z: fw.sparse.addmm(z, x, y, beta=2, alpha=3), (4, 2), (3, 2)),
    "more-products": values_only(
        lambda fw, x, y: (
            y @ x,
            x.t() @ y[0],
            fw.sparse.mm(x, x.t()),
            fw.bmm(fw.stack([x, x]), x.to_dense().t().expand(2, 4, 3)),
            x.smm(x.to_dense().t()),
        ),
        (2, 3),
    ),
    "mm-reduced": values_only(
        lambda fw, x, y: [fw.sparse.mm(x.to_sparse_csr(), y, how) for how in ("mean", "amax")],
        (4, 2),
    ),
    "sampled_addmm": values_only(
        lambda fw, x, a, b: fw.sparse.sampled_addmm(x.to_sparse_csr(), a, b, beta=2), (3, 2), (2, 4)
    ),
    "sums": case(lambda fw, x: (fw.sparse.sum(x), fw.sparse.sum(x, 1), fw.sparse.sum(x, (0, 1)))),
    "more-sums": values_only(lambda fw, x: (x.sum(), x.sum(0), x.sum(1, keepdim=True), x.norm())),
    "softmax": once(lambda fw, x: (fw.sparse.softmax(x, 1), fw.sparse.log_softmax(x, 0))),
    "moving": values_only(
        lambda fw, x, index: (
            (x.t(), x.transpose(0, 1), x.permute(1, 0), x.unsqueeze(1), x.narrow_copy(1, 1, 2)),
            (x.index_select(0, index), x[2], x[2, 1], fw.cat([x, x], 1), fw.stack([x, x])),
        ),
        given([2, 0, 2], "int64"),
    ),
    "older-names": values_only(older_names, (4, 2)),
    "leaf": case(leaf, (4, 2)),
    "lookups": Case(
        lookups, (5, 3), given([[0, 1, 4, 4], [2, 1, 0, 3]], "int64"), skip="empty 0-d"
    ),
}
