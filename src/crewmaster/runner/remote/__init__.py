"""A run cut into the three parts that an engine places on different machines.

``Job``
    The caller's end: it is handed to `Engine.run`.
``EngineScheduler``
    The kernel's scheduler, with no I/O, clock or randomness, so that an engine may replay it.
``EngineWorker``
    A worker's end: it does one operation at a time, through the ordinary turn and call pipeline.

An engine carries JSON between them, in this order::

    briefing = await worker.brief(job.run_id)
    scheduler = worker.course(briefing, dispatch)   # dispatch(task) reaches some worker.perform
    ending = await worker.conclude(await scheduler.run())
    result = await job.result(ending)

Every effect is in the shared journal, so a task may be performed again, anywhere, at no cost for
what had finished. A task's failure is a value: the kernel has retried what is worth retrying, and
an engine retries only when a worker is lost or a method raises.

``Course`` and ``Outpost`` are other names for the scheduler and the worker.
"""

from crewmaster.runner.remote.engine_scheduler import Dispatch, EngineScheduler
from crewmaster.runner.remote.engine_scheduler import EngineScheduler as Course
from crewmaster.runner.remote.engine_worker import EngineWorker
from crewmaster.runner.remote.engine_worker import EngineWorker as Outpost
from crewmaster.runner.remote.job import Job

__all__ = ["Course", "Dispatch", "EngineScheduler", "EngineWorker", "Job", "Outpost"]
