"""A run cut into the three parts that an engine places on different machines.

``Job``
    The caller's end: it is handed to `Engine.run`.
``Course``
    The kernel's scheduler, with no I/O, clock or randomness, so that an engine may replay it.
``Outpost``
    A worker's end: it does one operation at a time, through the ordinary turn and seam.

An engine carries JSON between them, in this order::

    briefing = await outpost.brief(job.run_id)
    course = outpost.course(briefing, dispatch)   # dispatch(task) reaches some outpost.perform
    ending = await outpost.conclude(await course.run())
    result = await job.result(ending)

Every effect is in the shared journal, so a task may be performed again, anywhere, at no cost for
what had finished. A task's failure is a value: the kernel has retried what is worth retrying, and
an engine retries only when a worker is lost or a method raises.
"""

from crewmaster.runner.remote.course import Course, Dispatch
from crewmaster.runner.remote.job import Job
from crewmaster.runner.remote.outpost import Outpost

__all__ = ["Course", "Dispatch", "Job", "Outpost"]
