"""Serves a study. The browser sees only positions in its listener's own order, never a system's name."""

import ipaddress
import logging
import socket
import threading
from dataclasses import replace
from typing import Any

import flask
from werkzeug.exceptions import HTTPException
from werkzeug.serving import BaseWSGIServer, make_server

from vcnac.evaluate.listening.study import REFERENCE, Study, listener_id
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

    def trial_at(position: int, phase: str = "trials") -> tuple[int, list[str]]:
        if position >= len(study.trials):
            flask.abort(404, "There is no such trial.")
        return study.order(_listener(), phase)[position]

    @app.before_request
    def check_plan() -> None:
        """Positions mean nothing without their plan: a rating would land on another trial and system."""
        is_planned = flask.request.endpoint in ("audio", "end_training", "rate")
        if is_planned and flask.request.args.get("plan") != study.plan_id:
            flask.abort(410, "The server now runs another test. This page's ratings do not belong to it.")

    @app.get("/")
    def page() -> flask.Response:
        return app.send_static_file("listen.html")

    @app.get("/progress")
    def progress() -> dict[str, Any]:
        """The listener's first unfinished trial, with its ratings so far."""
        answers = study.answers(_listener())
        order = study.order(answers.listener)
        position = next(
            (i for i, (number, _) in enumerate(order) if number not in answers.finished), len(order)
        )
        number, systems = order[position] if position < len(order) else (-1, [])
        return {
            "plan": study.plan_id,
            "listener": answers.listener,
            "listenerId": listener_id(answers.listener),
            "isTrained": answers.is_trained,
            "position": position,
            "trials": len(order),
            "ratings": [answers.ratings.get(number, {}).get(system) for system in systems],
            "lastRatedAt": max(answers.rated_at.get(number, {}).values(), default=0),
        }

    @app.get("/<any(training, trials):phase>/<int:position>/audio/<int:slot>")
    def audio(phase: str, position: int, slot: int) -> flask.Response:
        """Slot 0 is the open reference. Sent as bytes, since a file's name, date or ETag would tell."""
        number, systems = trial_at(position, phase)
        if slot > len(systems):
            flask.abort(404, "There is no such signal.")
        path = study.out / WORK_FOLDER / study.trials[number].stimuli[[REFERENCE, *systems][slot]]
        return flask.Response(path.read_bytes(), mimetype="audio/wav", headers={"Cache-Control": "no-store"})

    @app.put("/training")
    def end_training() -> dict[str, Any]:
        with saving:
            study.save(replace(study.answers(_listener()), is_trained=True))
        return progress()

    @app.put("/trials/<int:position>")
    def rate(position: int) -> dict[str, Any]:
        """Takes only the ratings that changed, so that a page which is behind erases none."""
        number, systems = trial_at(position)
        changes, is_final = _checked_answer(flask.request.get_json(), len(systems))
        with saving:
            if position != progress()["position"]:
                flask.abort(409, "This is not your current trial.")
            answers = study.answers(_listener())
            for slot, rating, time in changes:
                answers.rate(number, systems[slot - 1], rating, time)
            given = answers.ratings.get(number, {}).values()
            # Another page may have taken the 100 back. The reply then shows why the trial is still open.
            if is_final and len(given) == len(systems) and 100 in given:
                answers.finished.append(number)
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


def _checked_answer(body: object, count: int) -> tuple[list[list[int]], bool]:
    match body:
        case {"changes": list(changes), "final": bool(is_final)}:
            if all(_is_change(change, count) for change in changes):
                return changes, is_final
    flask.abort(400, "An answer says whether it is final, and lists changes as [slot, rating, time].")


def _is_change(change: object, count: int) -> bool:
    match change:
        case [int(slot), int(rating), int(time)] if not isinstance(rating, bool):
            return 1 <= slot <= count and 0 <= rating <= 100 and time >= 0
    return False
