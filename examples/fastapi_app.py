"""A FastAPI app that dispatches a job, streams its progress to a page, and mounts the dashboard.

export DASHBOARD_PASSWORD=choose-one RATES_URL=http://127.0.0.1:9000
uvicorn examples.fastapi_app:app
jobqueue work examples.fastapi_app
"""

import json
import os
from collections.abc import AsyncIterator
from typing import Annotated

import httpx
from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import HTMLResponse, JSONResponse, StreamingResponse
from pydantic import BaseModel, Field

import jobqueue
from jobqueue import Job, State
from jobqueue.dashboard import create_app

Currency = Annotated[str, Field(pattern="^[A-Z]{3}$")]

rates: httpx.AsyncClient
"""One pool of connections for each worker process, on the event loop that runs its jobs."""


@jobqueue.on("worker_started")
async def open_rates() -> None:
    global rates
    rates = httpx.AsyncClient(base_url=os.environ["RATES_URL"])


@jobqueue.on("worker_stopping")
async def close_rates() -> None:
    await rates.aclose()


class Convert(Job):
    amount: float
    currency: Currency

    keep_result = "1h"

    async def handle(self) -> float:
        self.progress(0, 1, "Asking for the rate")
        response = await rates.get(f"/rates/{self.currency}")
        rate = float(response.raise_for_status().json()["rate"])
        self.attempt.log(f"The rate for {self.currency} is {rate}")
        self.progress(1, 1, "Converted")
        return self.amount * rate


class Conversion(BaseModel):
    id: str
    status: State
    result: float | None = None


app = FastAPI()
app.mount("/jobqueue", create_app(password=os.environ["DASHBOARD_PASSWORD"]))


@app.post("/conversions", status_code=202)
async def start_conversion(job: Convert) -> Conversion:
    """A job is a pydantic model, so it serves as the request's body."""
    ref = await job.adispatch()
    return Conversion(id=ref.id, status=State.READY)


@app.get("/conversions/{id}")
async def read_conversion(id: str) -> Conversion:
    ref = jobqueue.Client().job(id)
    status = await ref.astatus()
    if status is State.UNKNOWN:
        raise HTTPException(404, "There is no such conversion.")
    try:
        result = await ref.aresult() if status is State.SUCCEEDED else None
    except jobqueue.NotFound:
        raise HTTPException(404, "The conversion's result has expired.") from None
    return Conversion(id=ref.id, status=status, result=result)


@app.get("/conversions/{id}/events")
async def stream_conversion(id: str) -> StreamingResponse:
    """Server-sent events. However many browsers watch, the process waits on one connection."""
    ref = jobqueue.Client().job(id)

    async def events() -> AsyncIterator[str]:
        async for update in ref.awatch():
            yield f"data: {json.dumps(update._asdict())}\n\n"
        yield "event: end\ndata:\n\n"

    no_buffering = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
    return StreamingResponse(events(), media_type="text/event-stream", headers=no_buffering)


@app.get("/conversions/{id}/page", response_class=HTMLResponse)
async def conversion_page(id: str) -> str:
    return """<!doctype html><title>Conversion</title>
<h1 id="state"></h1><progress id="bar"></progress> <span id="text"></span><pre id="log"></pre>
<script>
  const events = new EventSource("events");
  events.onopen = () => log.replaceChildren();  // Each stream begins with all the kept lines.
  events.onmessage = ({ data }) => {
    const update = JSON.parse(data);
    state.textContent = update.state;
    if (update.progress) {
      const [done, total, words] = update.progress;
      [bar.max, bar.value, text.textContent] = [total, done, words];
    }
    for (const line of update.lines) log.append(line + "\\n");  // As text, and never as HTML.
  };
  events.addEventListener("end", () => events.close());
</script>"""


@app.exception_handler(jobqueue.NotFound)
async def not_found(request: Request, error: Exception) -> JSONResponse:
    return JSONResponse({"detail": "There is no such conversion."}, 404)


@app.exception_handler(jobqueue.Unavailable)
async def unavailable(request: Request, error: Exception) -> JSONResponse:
    return JSONResponse({"detail": "Try again shortly."}, 503, {"Retry-After": "5"})
