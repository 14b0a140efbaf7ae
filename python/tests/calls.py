"""Every collective against answers that each rank works out alone. `device` is where the tensors go."""

import functools
import itertools

import torch
import torch.distributed as dist
from torch.distributed import ReduceOp

FOLDS = {
    ReduceOp.SUM: torch.add,
    ReduceOp.PRODUCT: torch.mul,
    ReduceOp.MIN: torch.minimum,
    ReduceOp.MAX: torch.maximum,
    ReduceOp.BAND: torch.bitwise_and,
    ReduceOp.BOR: torch.bitwise_or,
    ReduceOp.BXOR: torch.bitwise_xor,
}
INTEGERS = [torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]


def values(seed, *shape, dtype=torch.float32):
    """Small whole numbers, so that every type holds their sums and products exactly."""
    return torch.randint(0, 5, shape, generator=torch.Generator().manual_seed(seed)).to(dtype)


def same(actual, expected):
    torch.testing.assert_close(actual.cpu(), expected, rtol=0, atol=0)


def plain(tensor, device):
    return tensor.to(device, copy=True)


def transposed(tensor, device):
    return tensor.transpose(0, -1).contiguous().to(device, copy=True).transpose(0, -1)


def with_gaps(tensor, device):
    return torch.stack([tensor, torch.ones_like(tensor)], dim=-1).to(device)[..., 0]


class Calls:
    """Ranks take the layouts in turn, so that one call meets several."""

    def __init__(self, device="cpu", layouts=(plain,), background=False):
        self.rank, self.size = dist.get_rank(), dist.get_world_size()
        self.ranks = range(self.size)
        self._layouts = itertools.islice(itertools.cycle(layouts), self.rank, None)
        self._device = device
        self._background = background

    def put(self, tensor):
        return next(self._layouts)(tensor, self._device)

    def room(self, *shape, dtype=torch.float32):
        return self.put(torch.full(shape, 99, dtype=dtype))

    def call(self, collective, *arguments, **named):
        if work := collective(*arguments, async_op=self._background, **named):
            work.wait()

    def total(self, make):
        return sum(make(rank) for rank in self.ranks)

    def check_all_reduce(self):
        for shape in [(0,), (1,), (3, 5), (300, 401)]:
            data = self.put(values(self.rank, *shape))
            self.call(dist.all_reduce, data)
            same(data, self.total(lambda rank, shape=shape: values(rank, *shape)))

    def check_operators(self):
        for (op, fold), dtype in itertools.product(FOLDS.items(), [torch.bool, *INTEGERS, *FLOATS]):
            if dtype in FLOATS and "bitwise" in fold.__name__:
                continue
            data = self.put(values(self.rank, 37, dtype=dtype))
            self.call(dist.all_reduce, data, op)
            same(data, functools.reduce(fold, [values(rank, 37, dtype=dtype) for rank in self.ranks]))

    def check_mean(self):
        for dtype in [*FLOATS, torch.complex64]:
            data = self.put(torch.full((4, 2), 2 * self.rank, dtype=dtype))
            self.call(dist.all_reduce, data, ReduceOp.AVG)
            torch.testing.assert_close(data.cpu(), torch.full((4, 2), self.size - 1, dtype=dtype))
        whole = self.put(torch.tensor([7, -7]) * (self.rank == 0))
        self.call(dist.all_reduce, whole, ReduceOp.AVG)
        same(whole, torch.tensor([7 // self.size, -(7 // self.size)]))

    def check_mean_of_large_integers(self):
        for dtype in [*INTEGERS, torch.uint64]:
            low, high = torch.iinfo(dtype).min, torch.iinfo(dtype).max
            rows = [[high, low, high - rank, low + rank, high if rank else low, 100] for rank in self.ranks]
            totals = [sum(column) for column in zip(*rows, strict=True)]
            means = [abs(total) // self.size * (-1 if total < 0 else 1) for total in totals]
            data = self.put(torch.tensor(rows[self.rank], dtype=dtype))
            self.call(dist.all_reduce, data, ReduceOp.AVG)
            assert data.tolist() == means
            data = self.put(torch.tensor(rows[self.rank], dtype=dtype))
            self.call(dist.reduce, data, 0, ReduceOp.AVG)
            assert data.tolist() == (rows[self.rank] if self.rank else means)
            blocks = [self.put(torch.tensor(rows[self.rank][: rank + 1], dtype=dtype)) for rank in self.ranks]
            own = self.put(torch.zeros(self.rank + 1, dtype=dtype))
            self.call(dist.reduce_scatter, own, blocks, ReduceOp.AVG)
            assert own.tolist() == means[: self.rank + 1]

    def check_premultiplied_sum(self):
        data = self.put(values(self.rank, 6, 2))
        self.call(dist.all_reduce, data, dist._make_nccl_premul_sum(0.5))
        same(data, self.total(lambda rank: values(rank, 6, 2)) / 2)
        whole, part = self.put(values(self.rank, self.size * 3)), self.room(3)
        self.call(dist.reduce_scatter_single, part, whole, dist._make_nccl_premul_sum(torch.tensor([0.25])))
        same(part, self.total(lambda rank: values(rank, self.size, 3))[self.rank] / 4)
        same(whole, values(self.rank, self.size * 3))

    def check_reduce_and_broadcast(self):
        for root in self.ranks:
            data = self.put(values(self.rank, 4, 3))
            self.call(dist.reduce, data, root)
            same(data, self.total(lambda rank: values(rank, 4, 3)) if self.rank == root else values(self.rank, 4, 3))
            data = self.put(values(self.rank, 4, 3, dtype=torch.int16))
            self.call(dist.broadcast, data, root)
            same(data, values(root, 4, 3, dtype=torch.int16))

    def check_all_gather(self):
        for rows in [lambda _: 2, lambda rank: rank]:
            everyone = [self.room(rows(rank), 3) for rank in self.ranks]
            self.call(dist.all_gather, everyone, self.put(values(self.rank, rows(self.rank), 3)))
            for rank in self.ranks:
                same(everyone[rank], values(rank, rows(rank), 3))
        whole = self.room(self.size * 2, 3)
        self.call(dist.all_gather_single, whole, self.put(values(self.rank, 2, 3)))
        same(whole, torch.cat([values(rank, 2, 3) for rank in self.ranks]))

    def check_reduce_scatter(self):
        for rows in [lambda _: 2, lambda rank: rank]:
            parts = [self.put(values(10 * self.rank + to, rows(to), 3)) for to in self.ranks]
            mine = self.room(rows(self.rank), 3)
            self.call(dist.reduce_scatter, mine, parts)
            same(mine, self.total(lambda rank, rows=rows: values(10 * rank + self.rank, rows(self.rank), 3)))
        mine = self.room(2, 3)
        self.call(dist.reduce_scatter_single, mine, self.put(values(self.rank, self.size * 2, 3)), ReduceOp.MAX)
        same(mine, torch.stack([values(rank, self.size, 2, 3)[self.rank] for rank in self.ranks]).amax(0))

    def check_overlapping_input_and_output(self):
        """The input is the rank's own block of the output, as in FSDP, or some other block."""
        for block in [self.rank, 0, self.size - 1]:
            whole = self.room(self.size, 5)
            whole[block] = values(self.rank, 5)
            self.call(dist.all_gather_single, whole, whole[block : block + 1])
            same(whole, torch.stack([values(rank, 5) for rank in self.ranks]))
            whole = self.put(values(self.rank, self.size, 5))
            self.call(dist.reduce_scatter_single, whole[block : block + 1], whole)
            same(whole[block], self.total(lambda rank: values(rank, self.size, 5))[self.rank])
        whole = self.put(values(self.rank, self.size, 5))
        self.call(dist.all_to_all_single, whole, whole)
        same(whole, torch.stack([values(rank, self.size, 5)[self.rank] for rank in self.ranks]))

    def check_gather_and_scatter(self):
        for root in self.ranks:
            everyone = [self.room(2, 3) for _ in self.ranks] if self.rank == root else None
            self.call(dist.gather, self.put(values(self.rank, 2, 3)), everyone, root)
            for rank, block in enumerate(everyone or []):
                same(block, values(rank, 2, 3))
            mine = self.room(2, 3)
            self.call(dist.scatter, mine, everyone and everyone[::-1], root)
            same(mine, values(self.size - 1 - self.rank, 2, 3))

    def check_all_to_all(self):
        """Rank 0's blocks are equal, and the others' are not."""

        def block(source, target):
            return values(10 * source + target, 1 + source * target, 2)

        sent = [block(self.rank, to) for to in self.ranks]
        due = [block(source, self.rank) for source in self.ranks]
        received = [self.room(*each.shape) for each in due]
        self.call(dist.all_to_all, received, [self.put(each) for each in sent])
        same(torch.cat([each.cpu() for each in received]), torch.cat(due))
        whole = self.room(*torch.cat(due).shape)
        rows = [[len(each) for each in side] if self.rank > 0 else None for side in (due, sent)]
        self.call(dist.all_to_all_single, whole, self.put(torch.cat(sent)), *rows)
        same(whole, torch.cat(due))

    def check_coalesced(self):
        kinds = [((3, 2), torch.float32), ((5,), torch.float32), ((4,), torch.int64), ((200, 200), torch.float32)]

        def tensors(rank, times=1):
            return [values(rank, times * shape[0], *shape[1:], dtype=dtype) for shape, dtype in kinds]

        def together(collective, *lists):
            with dist._coalescing_manager(async_ops=self._background) as batch:
                for arguments in zip(*lists, strict=True):
                    collective(*arguments)
            batch.wait()

        data = [self.put(each) for each in tensors(self.rank)]
        together(dist.all_reduce, data)
        wholes = [self.put(each + 9) for each in tensors(self.rank, self.size)]
        together(dist.all_gather_single, wholes, [self.put(each) for each in tensors(self.rank)])
        parts = [self.put(each + 9) for each in tensors(self.rank)]
        together(dist.reduce_scatter_single, parts, wholes)
        for i in range(len(kinds)):
            same(data[i], self.total(lambda rank, i=i: tensors(rank)[i]))
            same(wholes[i], torch.cat([tensors(rank)[i] for rank in self.ranks]))
            same(parts[i], self.size * tensors(self.rank)[i])

    def check_ring_of_messages(self):
        before, after = (self.rank - 1) % self.size, (self.rank + 1) % self.size
        for tag in [0, 3]:
            room = self.room(700, 500)
            sent = self.put(values(self.rank, 700, 500))
            batch = [dist.P2POp(dist.isend, sent, after, tag=tag), dist.P2POp(dist.irecv, room, before, tag=tag)]
            for work in dist.batch_isend_irecv(batch):
                work.wait()
            same(room, values(before, 700, 500))

    def check_chain_of_messages(self):
        data = self.put(values(self.rank, 4, 3))
        if self.rank > 0:
            assert dist.recv(data, self.rank - 1) == self.rank - 1
        if self.rank < self.size - 1:
            dist.send(data, self.rank + 1)
        same(data, values(0, 4, 3))


CHECKS = [name for name in vars(Calls) if name.startswith("check_")]
