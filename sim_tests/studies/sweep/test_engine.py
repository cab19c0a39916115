"""A sweep as a library runs it, with no command line."""

from unittest.mock import Mock

import weftcore as wc
from weftcore.example import digits
from weftcore.studies.cluster.workers import open_workers
from weftcore.studies.data_set.runs import DeviceSetup
from weftcore.studies.data_set.saved_work import SavedWork
from weftcore.studies.sweep.engine import Sweep
from weftcore.studies.sweep.measure import ESTIMATE


def test_a_sweep_prints_nothing_and_tells_of_its_progress(tmp_path, capsys):
    base = DeviceSetup(wc.Config.preset("tiny"), ESTIMATE, wc.MemoryModel(), 0, ())
    space, progress = [{"latency": 8}, {"latency": 300}, {"rows": -1}], Mock()
    for _ in range(2):
        sweep = Sweep.plan(str(digits.MODEL), digits.held_out(1)[0], space, base)
        with open_workers(None, 1) as workers:
            sweep.measure(workers, SavedWork(tmp_path, ".json"), None, progress)
        quick, slow, impossible = sweep.report("digits", None)["points"]
        assert quick["cycles"] < slow["cycles"]
        assert impossible["status"] == "impossible"
    stages = [call.args for call in progress.begin.call_args_list]
    assert stages == [("cycles", 2, 0), ("cycles", 0, 2)]
    assert progress.finish.call_count == 2
    assert capsys.readouterr() == ("", "")
