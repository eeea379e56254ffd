"""The workload on Apache Burr and LangGraph: a model step, a tool step, and a pause for the yes.

Each keeps its state in its own store between turns. Neither has a gate, a claim or a journal.
"""

import os
import sqlite3
from contextlib import AsyncExitStack
from operator import add
from typing import Annotated, TypedDict

os.environ.update(LANGSMITH_TRACING="false", LANGCHAIN_TRACING_V2="false")

import aiosqlite
import asyncpg
import psycopg2
from burr.core import ApplicationBuilder, GraphBuilder, action, default, when
from burr.core.persistence import AsyncInMemoryPersister, InMemoryPersister, SQLitePersister
from burr.integrations.persisters.b_aiosqlite import AsyncSQLitePersister
from burr.integrations.persisters.b_asyncpg import AsyncPostgreSQLPersister
from burr.integrations.persisters.b_psycopg2 import PostgreSQLPersister
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command, interrupt

from benchmarks.speed.workload import CENTS, LINES, QUESTION


def answer(messages):
    """The scripted model."""
    last, order = messages[-1], messages[0]["content"].split()[2]
    if last["content"].startswith("My order"):
        return {"role": "assistant", "content": "", "tool": "get_order", "args": [order]}
    if last["content"] == LINES[1]:
        return {"role": "assistant", "content": "", "tool": "pay", "args": [order, CENTS]}
    return {"role": "assistant", "content": QUESTION, "tool": None}


def run_tool(shop, call):
    result = shop.order(*call["args"]) if call["tool"] == "get_order" else shop.pay(*call["args"])
    return {"role": "tool", "content": str(result)}


class Burr:
    """With `asynchronous`, its async persisters and `arun`; without, its sync ones and `run`."""

    def __init__(self, shop, url, asynchronous=False):
        self.shop, self.url, self.asynchronous = shop, url, asynchronous
        self.graph = self._graph()

    def _graph(self):
        shop = self.shop

        def respond(state, text):
            if text:
                state = state.append(messages={"role": "user", "content": text})
            reply = answer(state["messages"])
            return state.append(messages=reply).update(next=reply["tool"])

        def follow_up(state):
            return respond(state, None)

        def use_tool(state):
            return state.append(messages=run_tool(shop, state["messages"][-1]))

        def approve(state, text):
            return use_tool(state) if text == "yes" else state

        steps = {"respond": respond, "follow_up": follow_up, "lookup": use_tool, "pay": approve}
        if self.asynchronous:  # Under `arun`, a sync last step would store stale state.

            async def respond_async(state, text):
                await shop.think()
                return respond(state, text)

            async def follow_up_async(state):
                await shop.think()
                return follow_up(state)

            steps |= {"respond": respond_async, "follow_up": follow_up_async}
        declare = action(reads=["messages"], writes=["messages", "next"])
        declare_tool = action(reads=["messages"], writes=["messages"])
        return (
            GraphBuilder()
            .with_actions(
                **{
                    n: (declare_tool if n in ("lookup", "pay") else declare)(f)
                    for n, f in steps.items()
                }
            )
            .with_transitions(
                ("respond", "lookup", when(next="get_order")),
                ("respond", "pay", when(next="pay")),
                ("respond", "respond", default),
                (["lookup", "pay"], "follow_up"),
                ("follow_up", "respond"),
            )
            .build()
        )

    async def open(self):
        kind, _, path = self.url.partition(":///")
        if kind == "sqlite":
            with sqlite3.connect(path) as db:
                db.execute("PRAGMA journal_mode = WAL")
        if self.url == "memory://":
            self.persister = AsyncInMemoryPersister() if self.asynchronous else InMemoryPersister()
        elif not self.asynchronous:
            self.persister = (
                SQLitePersister(path)
                if kind == "sqlite"
                else PostgreSQLPersister(psycopg2.connect(self.url))
            )
            self.persister.initialize()
        else:
            self.persister = (
                AsyncSQLitePersister(await aiosqlite.connect(path))
                if kind == "sqlite"
                else AsyncPostgreSQLPersister(pool=await asyncpg.create_pool(self.url))
            )
            await self.persister.initialize()

    async def say(self, conversation, text, message_id):
        builder = (
            ApplicationBuilder()
            .with_graph(self.graph)
            .with_identifiers(app_id=conversation, partition_key=conversation)
            .initialize_from(
                self.persister,
                resume_at_next_action=True,
                default_state={"messages": []},
                default_entrypoint="respond",
            )
            .with_state_persister(self.persister)
        )
        options = {"halt_before": ["respond", "pay"], "inputs": {"text": text}}
        if self.asynchronous:
            await (await builder.abuild()).arun(**options)
        else:
            builder.build().run(**options)

    async def close(self):
        if self.url != "memory://" and not self.asynchronous:
            self.persister.cleanup()
        elif self.url != "memory://":
            await (getattr(self.persister, "pool", None) or self.persister.connection).close()


class Messages(TypedDict):
    messages: Annotated[list, add]


class LangGraph:
    def __init__(self, shop, url):
        self.shop, self.url, self.stack = shop, url, AsyncExitStack()

    async def open(self):
        async def model(state):
            await self.shop.think()
            return {"messages": [answer(state["messages"])]}

        async def tools(state):
            call = state["messages"][-1]
            if call["tool"] == "pay" and interrupt(call) != "yes":
                return {"messages": [{"role": "tool", "content": "declined"}]}
            return {"messages": [run_tool(self.shop, call)]}

        async def route(state):
            return "tools" if state["messages"][-1]["tool"] else END

        graph = StateGraph(Messages).add_node(model).add_node(tools)
        graph.add_edge(START, "model").add_edge("tools", "model")
        graph.add_conditional_edges("model", route)
        saver = InMemorySaver()
        if self.url != "memory://":
            kind, _, path = self.url.partition(":///")
            kind, place = (
                (AsyncSqliteSaver, path) if kind == "sqlite" else (AsyncPostgresSaver, self.url)
            )
            saver = await self.stack.enter_async_context(kind.from_conn_string(place))
            await saver.setup()
        self.graph = graph.compile(checkpointer=saver)

    async def say(self, conversation, text, message_id):
        message = {"messages": [{"role": "user", "content": text}]}
        config = {"configurable": {"thread_id": conversation}}
        await self.graph.ainvoke(Command(resume=text) if text == "yes" else message, config)

    async def close(self):
        await self.stack.aclose()
