"""The entry point of a worker process: serve the parent's requests until it exits."""

import pkgutil
import resource
import sys
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

from tunefork.tuner.errors import TuningError
from tunefork.tuner.resource_errors import describe_error
from tunefork.tuner.runtimes.runtime import DriverError
from tunefork.tuner.workers.executor import Executor
from tunefork.tuner.workers.process import Failure, Reply


def main(connection: "Connection[tuple[Reply, object], Any]") -> None:
    """It gets a runtime to import, the executor's factory, and then methods and their arguments."""
    try:
        if runtime := connection.recv():
            pkgutil.resolve_name(runtime)
        connection.send((Reply.OK, None))
        executor: Executor = connection.recv()()
    except DriverError as error:
        connection.send((Reply.FATAL, str(error)))
        return
    connection.send((Reply.OK, None))
    while True:
        method, arguments, keywords = connection.recv()
        function = (
            getattr(executor, method) if isinstance(method, str) else partial(method, executor)
        )
        try:
            connection.send((Reply.OK, function(*arguments, **keywords)))
        except (Failure, TuningError) as error:
            connection.send((Reply.RAISED, error))
        except DriverError as error:
            usable = method == Executor.compile.__name__ or executor.healthy()
            connection.send((Reply.ERROR if usable else Reply.FATAL, str(error)))
        except (OSError, MemoryError) as error:
            connection.send((Reply.MACHINE, describe_error(error)))


if __name__ == "__main__":
    # Crashes are expected here, and must not leave core files in the user's folder.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    main(Connection(int(sys.argv[1])))
