"""`localstripe` on loopback: `python -m tests.faults.fake_stripe FD`, a socket that listens.

It deduplicates nothing, and its refunds always succeed. The routes under /_config/test let a test
see what was sent, set a refund's status and have the next requests answered with an error.
"""

import socket
import sys

from aiohttp import web
from localstripe import resources, server

state = {"requests": [], "errors": [], "status": None}


@web.middleware
async def script(request, handler):
    if request.path != "/v1/refunds":
        return await handler(request)
    state["requests"].append({"method": request.method, "headers": dict(request.headers)})
    for error in state["errors"]:
        if error["method"] == request.method:
            state["errors"].remove(error)
            return web.json_response({"error": {"type": error["type"]}}, status=error["status"])
    response = await handler(request)
    if state["status"]:
        for refund in resources.store.values():
            if isinstance(refund, resources.Refund):
                refund.status = state["status"]
        if request.method == "GET":
            return await handler(request)
        body = response.text.replace('"succeeded"', f'"{state["status"]}"')
        return web.json_response(text=body)
    return response


async def configure(request):
    state.update(await request.json())
    return web.json_response(state)


if __name__ == "__main__":
    resources.Store.dump_to_disk = lambda store: None  # It would write to a fixed path in /tmp.
    server.app.middlewares.append(script)
    server.app.router.add_post("/_config/test", configure)
    web.run_app(server.app, sock=socket.socket(fileno=int(sys.argv[1])), print=None)
