"""Requests take turns at the model, and are answered once a commit has made them durable.

All of it runs in the event loop's thread. The requests that came in together share one commit.
"""

import asyncio
import contextlib
import operator
import sqlite3
import time
from collections.abc import Callable
from typing import Any, TypeVar

from olp._base.wording import note
from olp._service.desks import Desk, desk_for
from olp._service.folder import CHECKPOINT, START, Folder
from olp._service.messages import MAX_BATCH, Refusal

Result = TypeVar("Result")

# Moving the start costs a load and a save, so entries may outstay their time by this share of it.
_GRACE = 0.01


class Service:
    def __init__(self, folder: Folder) -> None:
        self.folder, self.log, model = folder, folder.log, folder.recover()
        self.desk = desk_for(model)(model, self.log)
        self._waiting: list[asyncio.Future[None]] = []  # for the next commit
        self._saved_at = folder.position_of(CHECKPOINT) or 0
        self._pools: dict[str, tuple[list[Any], asyncio.Task[list[Any]]]] = {}  # by route

    async def answer(self, route: str, messages: list[Any]) -> list[Any]:
        """Plain single messages that come together go as one batch, at half the cost."""
        if len(messages) == 1 and len(messages[0]) <= 2:
            if route not in self._pools:
                self._pools[route] = [], asyncio.create_task(self._answer_pool(route))
            pool, answers = self._pools[route]
            if (place := len(pool)) < MAX_BATCH:
                pool += messages
                with contextlib.suppress(Refusal):  # each then goes alone, to find whose it is
                    return [(await answers)[place]]
        return await self.run(operator.methodcaller(route, messages)) if messages else []

    async def _answer_pool(self, route: str) -> list[Any]:
        pool, n_before = self._pools[route][0], 0
        while n_before < len(pool):  # until a turn of the loop brings no more
            n_before = len(pool)
            await asyncio.sleep(0)
        del self._pools[route]
        answers: list[Any] = await self.run(operator.methodcaller(route, pool))
        return answers

    async def run(self, job: Callable[[Desk], Result]) -> Result:
        """What the job returns, once all that it saw or did is in the log."""
        try:
            if self.desk.is_ahead:
                self._commit()
                self.log.rollback()
                self.log.try_writing()
                self.desk.start_over(self.folder.recover())
            result = job(self.desk)
        except Refusal:
            raise
        except Exception as error:
            raise self._undo(error) from error
        loop = asyncio.get_running_loop()
        if not self._waiting:
            loop.call_soon(self._commit)
        self._waiting.append(committed := loop.create_future())
        await committed
        return result

    def _commit(self) -> None:
        try:
            if self._waiting:
                self.log.commit()
        except sqlite3.Error as error:
            self._undo(error)
        else:
            self._wake(None)

    def _undo(self, error: Exception) -> Exception:
        """Fail all that is not committed. The next request gets the model back from the log."""
        with contextlib.suppress(sqlite3.Error):
            self.log.rollback()
        self.desk.is_ahead = True
        advice = "Nothing was recorded, so send the request again later."
        self._wake(Refusal(503, f"The service failed: {error}. {advice}"))
        if isinstance(error, sqlite3.OperationalError | OSError):
            return Refusal(503, f"The log cannot be written: {error}. {advice}")
        return error

    def _wake(self, refusal: Refusal | None) -> None:
        waiting, self._waiting = self._waiting, []
        for future in waiting:
            if not future.cancelled():
                future.set_exception(refusal) if refusal else future.set_result(None)

    async def keep_house(self, stop: asyncio.Event, every: float, keep: float | None) -> None:
        """Checkpoint now and then, and once more at the stop. ``keep`` is the entries' lifetime."""
        is_last = False
        while not is_last:
            with contextlib.suppress(TimeoutError):
                is_last = await asyncio.wait_for(stop.wait(), every)
            try:
                await self._checkpoint()
                if keep is not None and not stop.is_set():
                    await self._drop_older_than(keep)
            except (OSError, Refusal, ValueError, sqlite3.Error) as error:
                note(f"No checkpoint was written, but the log is whole. {error}")

    async def _checkpoint(self) -> None:
        if self.log.end() > self._saved_at:
            # Requests wait only while the state is copied.
            state, position = await self.run(lambda at: (at.model.__getstate__(), at.log.end()))
            model = object.__new__(type(self.desk.model))
            await asyncio.to_thread(model.__setstate__, state)
            del state
            install = await asyncio.to_thread(self.folder.draft, model, CHECKPOINT, position)
            await self.run(lambda desk: install())
            self._saved_at = position

    async def _drop_older_than(self, seconds: float) -> None:
        """The starting model learns the old entries, and then stands in for them."""
        if not self.log.has_entry_before(time.time() - (1 + _GRACE) * seconds):
            return
        start = self.folder.start_position()
        stop = max(start, min(self.log.end_at(time.time() - seconds), self._saved_at))
        model = await asyncio.to_thread(self.folder.replayed, START, start, stop)
        install = await asyncio.to_thread(self.folder.draft, model, START, stop)
        await self.run(lambda desk: install())
        await self.run(lambda desk: self.log.drop_models(before=stop))
        while await self.run(lambda desk: self.log.drop_some_until(stop)):
            pass
        await self.run(lambda desk: desk.recount())
