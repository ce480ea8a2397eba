"""Solves under a time limit, in a child process: nothing else can stop compiled code that hangs."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from multiprocessing.connection import Connection, Pipe
from typing import Any

from notes_hpc.errors import RunError
from notes_hpc.numerics.variables import environment, outside_mpi
from notes_hpc.runtime.executors.base import execute
from notes_hpc.search.evaluator import Candidate, Query, Scores, Vectors
from notes_hpc.search.scorer import Final, Scorer
from notes_hpc.user_code.packing import pack, unpack

SETUP_SECONDS = 300.0  # on top of the limit, for loading, compiling and a run's final checks
_LONGEST_ALARM_SECONDS = 1e8  # the timer overflows not far beyond


def timed_out(limit_seconds: float) -> RunError:
    """Build the error for a solve that passed its time limit."""
    return RunError(f"a solve timed out after {limit_seconds:g} s: raise runtime.solve_timeout_seconds")


class TimedScorer:
    """A scorer that solves in a child process, which is ended if a solve takes too long."""

    def __init__(self, build: Callable[[], Scorer], limit_seconds: float) -> None:
        self._build, self._limit_seconds = build, limit_seconds

    def score(self, vectors: Vectors, query: Query) -> Scores:
        """Score (batch, size) vectors one by one, each under the limit."""
        scores: Scores = self._in_child(partial(_score, self._build, self._limit_seconds, vectors, query))
        return scores

    def finish(self, best: Candidate) -> Final:
        """Compute the best candidate's final design and metrics under the limit."""
        final: Final = self._in_child(partial(_finish, self._build, self._limit_seconds, best))
        return final

    def _in_child(self, call: Callable[[], object]) -> Any:
        process, connection = _child()
        try:
            connection.send_bytes(pack(call))
            while not connection.poll(0.1):
                if process.poll() is not None:  # a program that it started may still hold the pipe
                    raise EOFError
            outcome = connection.recv()
        except (EOFError, OSError):
            status = process.wait()
            _end(process)
            _child.cache_clear()
            if status == -signal.SIGALRM:
                raise timed_out(self._limit_seconds) from None
            raise RunError(
                f"the solver's process died with status {status}, perhaps for lack of memory"
            ) from None
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome


@cache
def _child() -> tuple[subprocess.Popen[bytes], Connection]:
    ours, theirs = Pipe()
    command = [sys.executable, "-P", "-m", __name__, str(theirs.fileno())]
    # It imports from where its parent does, which need not include the working folder.
    with outside_mpi(), environment(PYTHONPATH=os.pathsep.join(sys.path)):
        process = subprocess.Popen(command, pass_fds=[theirs.fileno()], start_new_session=True)
    theirs.close()
    return process, ours


def _end(process: subprocess.Popen[bytes]) -> None:
    """Kill the child, and any solver program that it started."""
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


def _alarm(seconds: float) -> None:
    """SIGALRM's default action ends the process, whoever holds the interpreter's lock."""
    signal.setitimer(signal.ITIMER_REAL, min(seconds, _LONGEST_ALARM_SECONDS))


def _score(build: Callable[[], Scorer], limit_seconds: float, vectors: Vectors, query: Query) -> Scores:
    _alarm(limit_seconds + SETUP_SECONDS)
    scorer, parts = build(), []
    for vector in vectors:
        _alarm(limit_seconds)
        parts.append(scorer.score(vector[None], query))
    return Scores.join(parts)


def _finish(build: Callable[[], Scorer], limit_seconds: float, best: Candidate) -> Final:
    _alarm(limit_seconds + SETUP_SECONDS)
    return build().finish(best)


def _serve(connection: Connection) -> None:
    for number in (signal.SIGTERM, signal.SIGUSR1):  # Slurm sends these to all; the parent acts on them
        signal.signal(number, lambda *_: None)
    with suppress(EOFError, OSError):
        while packed := connection.recv_bytes():
            outcome = execute(lambda _: unpack(packed)())
            _alarm(0)
            connection.send(outcome)


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
