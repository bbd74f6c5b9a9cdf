"""Serves a study. The browser sees only positions in its listener's own order, never a system's name."""

import ipaddress
import logging
import socket
import threading
from typing import Any

import flask
from werkzeug.exceptions import HTTPException
from werkzeug.serving import BaseWSGIServer, make_server

from vcnac.evaluate.listening.study import REFERENCE, Study
from vcnac.evaluate.text import PAGES
from vcnac.evaluate.workspace import WORK_FOLDER

MAX_NAME_LENGTH = 80


def open_server(study: Study, host: str, port: int) -> BaseWSGIServer:
    """Listening, and ready for `serve_forever`. Port 0 takes any free one."""
    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    app = create_app(study)
    # Werkzeug would print its own message and exit if it could not bind.
    with socket.create_server((host, port)) as listening:
        address = listening.getsockname()[0]
        if ipaddress.ip_address(address).is_loopback:  # Other sites must not reach it under their own name.
            app.config["TRUSTED_HOSTS"] = ["localhost", address, host]
        return make_server(address, port, app, threaded=True, fd=listening.fileno())


def create_app(study: Study) -> flask.Flask:
    app = flask.Flask(__name__, static_folder=PAGES, static_url_path="/pages")
    app.config["MAX_CONTENT_LENGTH"] = 10_000
    saving = threading.Lock()

    def trial_at(position: int) -> tuple[int, list[str]]:
        if position >= len(study.trials):
            flask.abort(404, "There is no such trial.")
        return study.order(_listener())[position]

    @app.get("/")
    def page() -> flask.Response:
        return app.send_static_file("listen.html")

    @app.get("/progress")
    def progress() -> dict[str, Any]:
        """The listener's first unfinished trial, with its ratings so far."""
        answers = study.answers(_listener())
        state: dict[str, Any] = {"position": len(answers.finished), "trials": len(study.trials)}
        if state["position"] < state["trials"]:
            number, systems = trial_at(state["position"])
            state["ratings"] = [answers.ratings.get(number, {}).get(system) for system in systems]
        return state

    @app.get("/trials/<int:position>/audio/<int:slot>")
    def audio(position: int, slot: int) -> flask.Response:
        """Slot 0 is the open reference. Sent as bytes, since a file's name, date or ETag would tell."""
        number, systems = trial_at(position)
        if slot > len(systems):
            flask.abort(404, "There is no such signal.")
        path = study.out / WORK_FOLDER / study.trials[number].stimuli[[REFERENCE, *systems][slot]]
        return flask.Response(path.read_bytes(), mimetype="audio/wav", headers={"Cache-Control": "no-store"})

    @app.put("/trials/<int:position>")
    def rate(position: int) -> dict[str, Any]:
        number, systems = trial_at(position)
        ratings, is_final = _checked_answer(flask.request.get_json(), len(systems))
        with saving:
            answers = study.answers(_listener())
            if position != len(answers.finished):
                flask.abort(409, "This is not your current trial; reload the page.")
            answers.ratings[number] = {s: r for s, r in zip(systems, ratings, strict=True) if r is not None}
            answers.finished += [number] if is_final else []
            study.save(answers)
        return progress()

    @app.errorhandler(HTTPException)
    def refuse(error: HTTPException) -> tuple[dict[str, Any], int]:
        return {"error": error.description}, error.code or 500

    return app


def _listener() -> str:
    name = flask.request.args.get("listener", "").strip()
    if not 0 < len(name) <= MAX_NAME_LENGTH:
        flask.abort(400, f"A listener needs a name of 1 to {MAX_NAME_LENGTH} characters.")
    return name


def _checked_answer(body: object, count: int) -> tuple[list[int | None], bool]:
    match body:
        case {"ratings": list(ratings), "final": bool(is_final)} if len(ratings) == count:
            if not all(rating is None or (type(rating) is int and 0 <= rating <= 100) for rating in ratings):
                flask.abort(400, "Ratings are whole numbers from 0 to 100.")
            if is_final and (None in ratings or 100 not in ratings):
                flask.abort(400, "Rate every signal, and at least one of them 100.")
            return ratings, is_final
    flask.abort(400, f"An answer holds {count} ratings, and whether it is final.")
