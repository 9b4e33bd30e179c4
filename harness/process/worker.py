"""Starts a worker, which imports torch and Triton once, has pytest collect, and then serves cases."""

from __future__ import annotations

import faulthandler
import gc
import os
import sys
from pathlib import Path

import pytest

from triton_compat.harness import recorder
from triton_compat.harness.plugin import modules, observer
from triton_compat.harness.plugin.collection import Collection
from triton_compat.harness.plugin.fixtures import SharedFixtures
from triton_compat.harness.plugin.loop import Loop
from triton_compat.harness.process import cards, children
from triton_compat.harness.process.children import child, ports
from triton_compat.harness.process.dispatcher import Dispatcher
from triton_compat.harness.protocol import events
from triton_compat.harness.protocol.job import Job


def main(folder: Path) -> None:
    commands, replies = os.dup(0), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    recorder.begin(folder)
    faulthandler.enable(all_threads=False)
    job = Job.load(folder / "job.json")
    if job.gpu_lock is not None:
        recorder.gpu_lock = cards.lock(job.gpu_lock, job.cards)
        cards.start_cuda()
    if job.mode != "gpu":
        children.play_cards()
    gc.disable()  # nearly all that the imports make is there to stay
    try:
        with recorder.stage("import"):
            started = observer.install(job)
            if job.mode == "gpu":
                from triton_compat.harness.process import measuring, probe

                probe.launch()
                if job.tries:
                    from triton_compat.harness.launches import memory

                    memory.warm_up()
                else:
                    probe.warm_up()
                    measuring.watch()
    except Exception as error:
        recorder.emit(events.Refused("environment", recorder.describe(error)))
        return
    gc.freeze()
    gc.enable()
    recorder.emit(started)
    modules.pass_over_present()
    if job.search_path:
        sys.path[:0] = job.search_path
        os.environ["PYTHONPATH"] = os.pathsep.join(job.search_path)
    fixtures = SharedFixtures(folder, on_gpu=job.mode == "gpu")
    dispatcher = Dispatcher(job, folder, fixtures, commands, replies)
    if job.tries:
        from triton_compat.harness.launches import trying

        recorder.emit(events.Collected("", []))
        dispatcher.serve(lambda request: trying.serve(job, request))
    from triton_compat.harness.launches import case as launches

    _follow_children(job, folder)
    launches.install(job)
    if job.scripts:
        from triton_compat.harness.plugin.script import ScriptCase

        recorder.emit(events.Collected(job.root, list(job.scripts)))
        dispatcher.serve(lambda case: ScriptCase(job, case, children.notice_survivors).run())
    observer.seed("collection")
    collection = Collection(job)
    try:
        pytest.main(
            job.pytest_args, plugins=[collection, observer, fixtures, Loop(collection, fixtures, dispatcher.serve)]
        )
    except Exception as error:
        collection.refuse(error)
    else:
        collection.refuse(None)


def _follow_children(job: Job, folder: Path) -> None:
    (folder / "triton").write_text(str(sys.modules[job.triton_module].__file__))
    children.report_to(folder)
    children.pass_on()
    ports.install()
    if job.mode != "gpu":
        child.observe_forks(job)
