"""The process in which `testbed.run` runs a study. It receives one request, and sends back one outcome."""

import atexit
import gc
import os
import sys
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection

from testbed.model.errors import Error
from testbed.studies.request import StudyOutcome, StudyRequest
from testbed.studies.runner import run_study
from testbed.terminal.study_progress import ProgressPrinter


def _outcome_of(request: StudyRequest) -> StudyOutcome:
    try:
        run_study(request, ProgressPrinter())
    except Error as error:
        return StudyOutcome(problem=str(error))
    except KeyboardInterrupt:
        return StudyOutcome(problem="interrupted")
    except Exception:
        return StudyOutcome(problem=traceback.format_exc().strip())
    return StudyOutcome()


def main(connection: Connection) -> None:
    os.set_inheritable(connection.fileno(), False)  # A program that a policy starts must not keep the caller waiting.
    gc.set_threshold(20_000)  # A million jobs would otherwise be looked over again and again.
    atexit.register(gc.freeze)  # Spares a last collection over all that matplotlib and networkx have made.
    with connection, suppress(EOFError, ConnectionError):  # The caller has gone, or was interrupted.
        connection.send(_outcome_of(connection.recv()))


if __name__ == "__main__":
    main(Connection(int(sys.argv[1])))
