import json
import pickle

import pytest
import torch
import torch.distributed as dist

from ranks import announce, meet, on_ranks, wait_until

c10d = torch._C._distributed_c10d


@pytest.mark.parametrize("backend", ["tutti", "gloo"])
def test_it_lists_the_calls_and_marks_the_one_that_is_stuck(backend):
    def body(rank):
        pair = dist.new_group([0, 1])
        dist.all_reduce(torch.ones(2, 3))
        dist.broadcast(torch.ones(4, dtype=torch.int64), 0, async_op=True).wait()
        dist.send(torch.ones(1), 1) if rank == 0 else dist.recv(torch.ones(1), 0)
        if rank == 1:
            wait_until("rank 0 has looked")
        work = dist.all_reduce(torch.ones(5), group=pair, async_op=True)
        if rank == 0:
            for trace in (pickle.loads(c10d._dump_fr_trace()), json.loads(c10d._dump_fr_trace_json())):
                fields = ("profiling_name", "collective_seq_id", "input_sizes", "input_dtypes", "state", "retired")
                assert [tuple(map(each.get, fields)) for each in trace["entries"]] == [
                    (f"{backend}:all_reduce", 1, [[2, 3]], ["Float"], "completed", True),
                    (f"{backend}:broadcast", 2, [[4]], ["Long"], "completed", True),
                    (f"{backend}:send 0->1", 2, [[1]], ["Float"], "completed", True),
                    (f"{backend}:all_reduce", 1, [[5]], ["Float"], "scheduled", False),
                ]
                stuck = trace["entries"][-1]
                assert trace["pg_config"][stuck["process_group"][0]]["ranks"] == "[0, 1]"
                assert stuck["process_group"][0] == pair.group_name
                status = trace["pg_status"][str(stuck["pg_id"])]
                assert (int(status["last_enqueued_collective"]), int(status["last_completed_collective"])) == (1, -1)
            assert len(pickle.loads(c10d._dump_fr_trace(onlyActive=True))["entries"]) == 1
            announce("rank 0 has looked")
        work.wait()
        assert pickle.loads(c10d._dump_fr_trace())["entries"][-1]["retired"]
        meet()

    on_ranks(2, body, backend=backend, TUTTI_REPLACE="gloo")


@pytest.mark.parametrize(("size", "kept"), [("3", [5, 6, 7]), ("0", [])])
def test_it_keeps_as_many_as_pytorchs_variable_says(size, kept):
    def body(_rank):
        for _ in range(7):
            dist.barrier()
        entries = pickle.loads(c10d._dump_fr_trace()).get("entries", [])
        assert [each["collective_seq_id"] for each in entries] == kept

    on_ranks(1, body, TORCH_FR_BUFFER_SIZE=size)
