from parity import Case

MATMULS = {
    "vectors": ((5,), (5,)),
    "matrix-vector": ((3, 5), (5,)),
    "vector-matrix": ((5,), (5, 4)),
    "matrices": ((3, 33), (33, 7)),
    "batch-matrix": ((2, 3, 5), (5, 4)),
    "matrix-batch": ((3, 5), (2, 5, 4)),
    "larger-batches": ((2, 6, 5), (2, 5, 7)),  # the CPU multiplies tiny matrices without BLAS
    "batch-vector": ((2, 3, 5), (5,)),
    "broadcast": ((2, 1, 3, 5), (6, 5, 4)),
}
EINSUMS = {
    "Az,zb->bA": [(3, 4), (4, 2)],  # the first and the last label
    "ij,jk->ik": ((3, 4), (4, 5)),
    "bhid, bhjd -> bhij": ((2, 3, 4, 5), (2, 3, 6, 5)),
    "...i,...i->...": ((2, 1, 4), (3, 4)),
    "i,j": ((3,), (4,)),
    "ji": ((3, 4),),
    "ii": ((3, 3),),
    "bii->bi": ((2, 3, 3),),
    "ab,cd->ad": ((2, 3), (4, 5)),
    "bn,anm,bm->ba": ((2, 3), (4, 3, 5), (2, 5)),
    "ij,ij->i": ((3, 1), (3, 4)),
    "a...,A...": ((2, 3), (4, 3)),
    ",i->i": ((), (3,)),
}


def product(call, *shapes):
    return Case(call, *shapes, tolerance=2)


def einsum(equation, shapes):
    return product(lambda fw, *operands: fw.einsum(equation, *operands), *shapes)


CASES = {
    **{
        f"matmul-{name}": product(lambda fw, x, y: x @ y, *shapes)
        for name, shapes in MATMULS.items()
    },
    **{f"einsum-{equation}": einsum(equation, shapes) for equation, shapes in EINSUMS.items()},
    "mm": product(
        lambda fw, x, y: (fw.mm(x, y), x.mm(y), fw.matmul(x, y), x.matmul(y)), (3, 5), (5, 4)
    ),
    "bmm": product(lambda fw, x, y: (fw.bmm(x, y), x.bmm(y)), (2, 3, 5), (2, 5, 4)),
    "mv": product(lambda fw, x, y: fw.mv(x, y), (3, 5), (5,)),
    "dot": product(lambda fw, x, y: (fw.dot(x, y), x.dot(y)), (5,), (5,)),
    "outer": product(lambda fw, x, y: fw.outer(x, y), (3,), (5,)),
    "inner": product(lambda fw, x, y: fw.inner(x, y), (3, 5), (2, 4, 5)),
    "addmm": product(
        lambda fw, c, x, y: (
            fw.addmm(c, x, y),
            c.addmm(x, y, beta=2, alpha=3),
            c.clone().addmm_(x, y, beta=0),
        ),
        *((3, 4), (3, 5), (5, 4)),
    ),
    "baddbmm": product(
        lambda fw, c, x, y: fw.baddbmm(c, x, y, beta=2, alpha=-1), (3, 4), (2, 3, 5), (2, 5, 4)
    ),
    "addmv": product(lambda fw, c, x, y: fw.addmv(c, x, y), (3,), (3, 5), (5,)),
    "tensordot": product(
        lambda fw, x, y: (fw.tensordot(x, y), fw.tensordot(x, y, ([2], [1]))), (2, 3, 4), (3, 4, 5)
    ),
    "kron": product(lambda fw, x, y: fw.kron(x.contiguous(), y.contiguous()), (2, 3), (4,)),
    "cross": product(lambda fw, x, y: fw.cross(x, y, dim=1), (2, 3), (2, 3)),
    "cdist": Case(
        lambda fw, x, y: (fw.cdist(x, y), fw.cdist(x, y, p=1), fw.dist(x, x * 2)), (2, 3, 5), (4, 5)
    ),
    "linear": product(
        lambda fw, x, w, b: fw.nn.functional.linear(x, w, b), (2, 5, 33), (7, 33), (7,)
    ),
    "vdot": product(lambda fw, x, y: (fw.vdot(x, y), fw.addr(x, x, y, alpha=2)), (5,), (5,)),
    "cdist-large": Case(lambda fw, x, y: fw.cdist(x, y), (30, 5), (4, 5), skip="bfloat16"),
}
