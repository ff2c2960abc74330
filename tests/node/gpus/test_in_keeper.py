"""A real keeper with the real nvidia-ml-py, over the stand-in for the driver's library."""

import os

import pynvml
import pytest

from rota.model.jobs.request import Resources
from rota.model.messages.host_orders import ApplySettings
from rota.model.settings.site import ExecutionSettings
from tests.support.fake_nvml import GIB, card, error, mig_instance, uuid
from tests.support.waiting import gated, lines, pid_in, until

CONTEXT = 300 << 20
LOST = error(pynvml.NVML_ERROR_GPU_IS_LOST)


def holding(*ids, fraction=None):
    return {"resources": Resources(gpus=fraction or len(ids)), "gpus": ids}


def visible_to(keeper, *ids):
    report = keeper.run("echo $CUDA_VISIBLE_DEVICES", **holding(*ids))
    return lines(f"rota-{report.attempt}.out")[0]


def test_the_very_first_task_gets_uuids(driver, plain_keeper):
    plain_keeper.send(ApplySettings(ExecutionSettings(cgroups=False), {"0": "", "1": ""}))
    assert visible_to(plain_keeper, "1", "0") == f"{uuid(1)},{uuid(0)}"


def test_with_no_driver_gpus_are_granted_by_number_and_the_host_says_so(driver, gpu_keeper):
    driver.set(init=error(pynvml.NVML_ERROR_DRIVER_NOT_LOADED))
    gpu_keeper.kill()
    gpu_keeper.connect()
    load = gpu_keeper.arrange()
    assert (load.gpus, visible_to(gpu_keeper, "1")) == ((), "1")
    assert "no GPU driver was found" in load.problems[0]


def test_a_submitters_own_choice_of_amd_cards_does_not_reach_the_job(plain_keeper):
    own = {b"HIP_VISIBLE_DEVICES": b"3", b"ROCR_VISIBLE_DEVICES": b"3"}
    plain_keeper.run("env | grep _VISIBLE_", variables=own, **holding("1"))
    assert lines("rota-1.out") == ["CUDA_VISIBLE_DEVICES=1"]


def test_use_goes_to_the_task_that_computes_and_the_other_is_idle(gpu_keeper):
    half = holding("0", fraction=0.5)
    busy, idle = gpu_keeper.start(gated("a"), **half), gpu_keeper.start(gated("b"), **half)
    a, b = pid_in("a.started"), pid_in("b.started")
    gpu_keeper.set_gpus(card(0, percent=40, processes={a: 1000, b: 9}, computing={a: 35}), card(1))

    lives = [gpu_keeper.inspect(attempt).live for attempt in (busy, idle)]
    assert [live.current.gpu_percent for live in lives] == [40, 0]
    assert [[(gpu.id, gpu.memory) for gpu in live.idle_gpus] for live in lives] == [[], [("0", 9)]]
    usages = [gpu_keeper.stop(attempt).usage for attempt in (busy, idle)]
    ratios = [each.gpu_busy_seconds / each.gpu_watched_seconds for each in usages]
    assert ratios == pytest.approx([0.8, 0])
    assert [each.max_gpu_memory for each in usages] == [1000, 9]


def test_idleness_counts_only_while_it_is_measured_without_a_break(gpu_keeper):
    attempt = gpu_keeper.start(gated("a"), **holding("0"))
    pid, me = pid_in("a.started"), os.getpid()

    def idle_after(**answers):
        gpu_keeper.set_gpus(card(0, **answers), card(1))
        return gpu_keeper.inspect(attempt).live.idle_gpus

    (first,), (second,) = idle_after(), idle_after()
    assert (first.seconds, second.since, second.seconds > 0) == (0, first.since, True)
    gpu_keeper.kill()
    gpu_keeper.connect()
    assert idle_after()[0].since > first.since + second.seconds
    assert idle_after(percent=50, processes={pid: GIB}) == ()
    assert idle_after(percent=50, processes={me: 20 * GIB}) == ()  # It may work for the task.
    assert idle_after()[0].seconds == 0
    assert not idle_after(percent=error(pynvml.NVML_ERROR_NOT_SUPPORTED))[0].is_measured


def test_an_idle_context_outside_rota_neither_bars_a_gpu_nor_takes_busy_time(gpu_keeper):
    attempt = gpu_keeper.start(gated("a"), **holding("0"))
    context = {os.getpid(): CONTEXT}
    shared = card(0, percent=90, processes=context | {pid_in("a.started"): GIB})
    loads = gpu_keeper.set_gpus(shared, card(1, processes=context))
    assert [load.outside_pids for load in loads] == [(), ()]
    assert gpu_keeper.inspect(attempt).live.current.gpu_percent == 90


def test_an_idle_context_is_not_blamed_for_a_desktops_drawing(gpu_keeper):
    gpus = gpu_keeper.set_gpus(card(0, percent=2, processes={os.getpid(): CONTEXT}), card(1))
    assert gpus[0].outside_pids == ()


def test_an_outside_process_bars_a_gpu_that_it_fills_or_has_lately_computed_on(gpu_keeper):
    me = os.getpid()
    for percent in (50, 0):
        computes = card(1, percent=percent, processes={me: CONTEXT})
        loads = gpu_keeper.set_gpus(card(0, processes={me: 20 * GIB}), computes)
        assert [load.outside_pids for load in loads] == [(me,), (me,)]
    assert [load.outside_pids for load in gpu_keeper.set_gpus(card(0), card(1))] == [(), ()]


def test_in_a_container_unknown_pids_on_a_held_gpu_are_the_holders(gpu_keeper):
    attempt = gpu_keeper.start(gated("a"), **holding("0"))
    pid_in("a.started")
    unknown = {"percent": 70, "processes": {2**22 + 1: 1000}}
    loads = gpu_keeper.set_gpus(card(0, **unknown), card(1, **unknown))
    assert [bool(load.outside_pids) for load in loads] == [False, True]
    assert gpu_keeper.inspect(attempt).live.current.gpu_memory == 1000


def test_mig_instances_are_granted_and_measured(driver, plain_keeper):
    names = [uuid(1, "MIG"), uuid(2, "MIG")]
    driver.set(card(0, instances=[mig_instance(1), mig_instance(2)]))
    plain_keeper.offer(names)
    attempt = plain_keeper.start(
        f"echo $CUDA_VISIBLE_DEVICES >seen; {gated('a')}", **holding(names[1])
    )
    used = mig_instance(2, processes={pid_in("a.started"): GIB})
    driver.set(card(0, instances=[mig_instance(1), used]))
    until(lambda: [load.memory_used for load in plain_keeper.arrange().gpus] == [0, GIB])
    current = plain_keeper.inspect(attempt).live.current
    assert (lines("seen"), current.gpu_percent, current.gpu_memory) == ([names[1]], 100, GIB)


def test_a_failed_gpu_is_out_of_service_until_it_is_well_again(gpu_keeper):
    for answers, words in [
        ({"handle": error(pynvml.NVML_ERROR_UNKNOWN)}, "Unknown Error"),
        ({"percent": LOST}, "GPU is lost"),
        ({"remapping_failed": 1}, "could not repair"),
        ({"retiring_pages": 1}, "needs a reset"),
        ({"instances": []}, "has no instance"),
    ]:
        first, second = gpu_keeper.set_gpus(card(0, **answers), card(1))
        assert (words in first.fault, first.uuid, second.fault) == (True, uuid(0), None)
    unsupported = card(0, percent=error(pynvml.NVML_ERROR_NOT_SUPPORTED))
    assert [load.fault for load in gpu_keeper.set_gpus(unsupported, card(1))] == [None, None]


def test_when_a_gpu_vanishes_the_other_keeps_its_id_even_under_a_new_keeper(gpu_keeper):
    gpu_keeper.start(gated("a"), **holding("1", fraction=0.5))
    pid_in("a.started")
    loads = gpu_keeper.set_gpus(card(1))
    assert [load.fault for load in loads] == ["the driver does not list it", None]

    gpu_keeper.kill()
    gpu_keeper.connect()
    assert [bool(load.fault) for load in gpu_keeper.arrange().gpus] == [True, False]
    assert visible_to(gpu_keeper, "1") == uuid(1)
    loads = gpu_keeper.set_gpus(card(0), card(1))
    assert [(load.uuid, load.fault) for load in loads] == [(uuid(0), None), (uuid(1), None)]


@pytest.mark.parametrize("code", ["DRIVER_NOT_LOADED", "LIB_RM_VERSION_MISMATCH"])
def test_a_driver_that_goes_away_takes_every_gpu_out_and_stops_no_task(gpu_keeper, code):
    attempt = gpu_keeper.start(gated("a"), **holding("0"))
    pid_in("a.started")
    loads = gpu_keeper.set_gpus(init=error(getattr(pynvml, f"NVML_ERROR_{code}")))
    assert [bool(load.fault) for load in loads] == [True, True]
    assert gpu_keeper.run("true").exit_code == 0
    assert [load.fault for load in gpu_keeper.set_gpus(card(0), card(1))] == [None, None]
    assert gpu_keeper.stop(attempt).cause.code == "stopped"


@pytest.mark.slow
def test_a_driver_that_hangs_holds_up_no_task_and_its_gpus_go_out_of_service(driver, gpu_keeper):
    assert [load.fault for load in gpu_keeper.set_gpus(hangs=True)] == [None, None]
    assert gpu_keeper.run("true").exit_code == 0
    gpu_keeper.arrange(sample_interval=1)
    while not all(load.fault for load in gpu_keeper.next_sample().load.gpus):
        pass
    driver.set(card(0), card(1))
    until(lambda: not any(load.fault for load in gpu_keeper.next_sample().load.gpus))


@pytest.mark.slow
def test_tasks_on_a_wrong_gpu_or_over_their_fraction_are_stopped_and_told_why(driver, gpu_keeper):
    grants = {
        "strays": holding("1"),
        "has_none": {},
        "greedy": holding("0", fraction=0.25),
        "modest": holding("0", fraction=0.25),
    }
    attempts = [gpu_keeper.start(f"exec 7>nvidia0; {gated(n)}", **grants[n]) for n in grants]
    pids = [pid_in(f"{name}.started") for name in grants]
    sizes = CONTEXT, CONTEXT, 30 * GIB, 20 * GIB + CONTEXT
    driver.set(card(0, processes=dict(zip(pids, sizes, strict=True))), card(1))
    gpu_keeper.arrange(sample_interval=1)

    strays, has_none, greedy = (gpu_keeper.report(each).cause for each in attempts[:3])
    assert (strays.code, greedy.code) == ("gpu_not_granted", "gpu_memory_limit")
    assert f"used GPU 0 ({uuid(0)}), which it was not granted" in strays.message
    assert has_none.message.endswith("ask for a GPU with --gpus")
    assert "used 30G of GPU memory, over its limit of 20G (--gpus 0.25)" in lines("rota-3.out")[-1]
    assert gpu_keeper.stop(attempts[3]).cause.code == "stopped"
