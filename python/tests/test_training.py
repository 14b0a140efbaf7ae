"""Whole programs under torchrun."""

import importlib.util
import json
import re
import shlex

import pytest

from ranks import run

CAN_MAKE_HOSTS = run("scripts/cluster 1 -- true").returncode == 0
WAYS = {
    "plain": {"ddp", "ddp_unused", "ddp_join", "ddp_no_sync", "fsdp2", "zero"},
    "with_lightning": {"lightning"},
    "with_fastai": {"fastai"},
}


def torchrun(ranks_of_hosts, program, set_up="", master="h0", **variables):
    if len(ranks_of_hosts) == 1:
        command = f"torchrun --standalone --local-addr 127.0.0.1 --nproc-per-node {ranks_of_hosts[0]} {program}"
    elif not CAN_MAKE_HOSTS:
        pytest.skip("network namespaces cannot be made here")
    else:
        launch = f"torchrun --nnodes {len(ranks_of_hosts)} --master-addr {master} --master-port 29500"
        hosts = "".join(
            f"on h{host} {launch} --node-rank {host} --nproc-per-node {ranks} {program} & launchers+=($!); "
            for host, ranks in enumerate(ranks_of_hosts)
        )
        script = set_up + hosts + 'for each in "${launchers[@]}"; do wait "$each" || exit; done'
        command = f"scripts/cluster {len(ranks_of_hosts)} -- bash -ec {shlex.quote(script)}"
        variables.setdefault("GLOO_SOCKET_IFNAME", "eth0")
    done = run(command, **variables)
    assert done.returncode == 0, done.stdout
    return done.stdout


TUNNEL = """for i in 0 1; do on h$i sh -ec "ip link add name vpn type vxlan id 1 dstport 4789 remote 10.77.0.$((2 - i))
ip addr add 10.88.0.$((i + 1))/24 dev vpn; ip link set vpn up"; done; """


@pytest.mark.parametrize(
    ("settings", "seen"),
    [
        ({"GLOO_SOCKET_IFNAME": ""}, "=eth0"),
        ({"NCCL_SOCKET_IFNAME": "ib"}, "ib"),
        ({"GLOO_SOCKET_IFNAME": "vpn"}, "=vpn"),
        ({"GLOO_SOCKET_IFNAME": "", "master": "10.88.0.1"}, "=vpn"),
    ],
)
def test_data_keeps_to_the_interface_that_the_user_meant_and_nccl_is_told_of_it(tmp_path, settings, seen):
    program = tmp_path / "program.py"
    program.write_text(
        "import os, torch.distributed as dist\n"
        "dist.init_process_group('cpu:tutti')\n"
        "os.system('echo \"NCCL sees $NCCL_SOCKET_IFNAME.\"')\n"
        "dist.destroy_process_group()\n"
    )
    assert torchrun([1, 1], program, TUNNEL, **settings).count(f"NCCL sees {seen}.") == 2


@pytest.mark.parametrize(("interface", "works"), [("vpn", True), ("nowhere", False)])
def test_in_gloos_place_it_takes_the_interface_of_the_options_and_leaves_nccl_alone(tmp_path, interface, works):
    program = tmp_path / "program.py"
    program.write_text(
        "import os, torch.distributed as dist\n"
        "options = dist.ProcessGroupGloo._Options()\n"
        f"options._devices = [dist.ProcessGroupGloo.create_device(interface='{interface}')]\n"
        "try:\n"
        "    dist.init_process_group('gloo', pg_options=options)\n"
        "    os.system('echo \"NCCL sees $NCCL_SOCKET_IFNAME.\"')\n"
        "    dist.barrier()\n"
        "except dist.DistBackendError as failure:\n"
        "    print(failure)\n"
    )
    output = torchrun([1, 1], program, TUNNEL, TUTTI_REPLACE="gloo", TUTTI_LOG="info", TUTTI_TIMEOUT="20")
    assert (" on vpn" in output) == works
    assert ("NCCL sees ." if works else "none of this host's addresses") in output


@pytest.mark.parametrize("transport", ["TCP", "TCP_TLS"])
def test_gloos_variable_for_tls_encrypts(tmp_path, transport):
    program = tmp_path / "program.py"
    program.write_text("import torch.distributed as dist\ndist.init_process_group('gloo')\ndist.barrier()\n")
    output = torchrun([1, 1], program, TUTTI_REPLACE="gloo", TUTTI_LOG="info", GLOO_DEVICE_TRANSPORT=transport)
    assert "2 ranks on 2 hosts" in output
    assert ("TLS to rank 0" in output) == (transport == "TCP_TLS")


@pytest.mark.parametrize(
    ("workload", "hosts"),
    [("plain", [3]), ("plain", [2, 1]), ("with_lightning", [2]), ("with_lightning", [1, 1]), ("with_fastai", [2])],
    ids=str,
)
def test_training_reaches_the_loss_that_it_reaches_on_gloo(workload, hosts):
    needs = workload.partition("with_")[2]
    if needs and not importlib.util.find_spec(needs):
        pytest.skip(f"{needs} is not installed")
    losses = {}
    for backend in ["gloo", "tutti"]:
        output = torchrun(hosts, f"python/tests/workloads/{workload}.py {backend}", TUTTI_LOG="info")
        assert (f"{sum(hosts)} ranks on {len(hosts)} host" in output) == (backend == "tutti")
        reports = [json.loads(line) for line in re.findall(r"^report (.*)", output, re.MULTILINE)]
        assert all(each["backend"] == backend and each["loss"] < each["before"] / 10 for each in reports), reports
        losses[backend] = {(each["name"], each["rank"]): each["loss"] for each in reports}
    assert set(losses["tutti"]) == {(way, rank) for way in WAYS[workload] for rank in range(sum(hosts))}
    assert losses["tutti"] == pytest.approx(losses["gloo"], rel=1e-4)


@pytest.mark.parametrize(("hosts", "flags"), [([2], ""), ([2, 1], "--average-every 8")], ids=str)
def test_the_example_learns(hosts, flags):
    output = torchrun(hosts, f"examples/pytorch_training.py {flags}")
    assert ("h1: rank 2" in output) == (len(hosts) == 2)
    assert float(re.findall(r"accuracy ([\d.]+)%", output)[-1]) > 90
