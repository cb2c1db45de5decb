import threading
from concurrent.futures import Future
from datetime import datetime, timedelta

import pytest
from apscheduler.schedulers import base
from structlog.testing import capture_logs

from coolward.daemon import calendar
from coolward.site.load import load_site
from tests.history.steps import DEMO


class Tidied:
    def __init__(self, error=None):
        self.passes, self._error = threading.Semaphore(0), error

    def tidy(self, _keep):
        done = Future()
        done.set_exception(self._error) if self._error else done.set_result(None)
        self.passes.release()
        return done

    def goes_on(self):
        while self.passes.acquire(blocking=False):
            pass
        return all(self.passes.acquire(timeout=3) for _ in range(3))


@pytest.fixture(autouse=True)
def often(monkeypatch):
    monkeypatch.setattr(calendar, "PERIOD", timedelta(seconds=0.02))


@pytest.mark.parametrize("days", [-365, -1 / 24, 10])
def test_housekeeping_goes_on_after_a_step_of_the_wall_clock(monkeypatch, days):
    class Stepped(datetime):
        @classmethod
        def now(cls, zone):
            return datetime.now(zone) + timedelta(days)

    with calendar.housekeeping(journal := Tidied(), load_site(DEMO)):
        assert journal.goes_on()
        monkeypatch.setattr(base, "datetime", Stepped)
        assert journal.goes_on()


def test_a_failure_is_logged_once_and_tried_again():
    with capture_logs() as logs, calendar.housekeeping(journal := Tidied(OSError("full")), load_site(DEMO)):
        assert journal.goes_on()
    assert [(line["event"], line["error"]) for line in logs] == [("the journal cannot be pruned", "full")]
