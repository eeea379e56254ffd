"""The chat and the console in Chromium, mounted under a prefix in somebody else's app."""

import asyncio
import os
import shutil

import pytest
from fastapi import FastAPI
from fastapi.responses import HTMLResponse
from playwright.async_api import async_playwright, expect

from agent_runtime.models.base import Response
from tests.server.serving import serving, token
from tests.world import propose, raising, refund

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
MARKUP = '<img src=x onerror="alert(1)"><b>bold</b></textarea>{{ 7*7 }}'

expect.set_options(timeout=20_000)


@pytest.fixture
async def site(app):
    host = FastAPI()
    host.mount("/help", app)
    async with serving(host) as url:
        yield f"{url}/help"


@pytest.fixture
async def page(site):
    """Signed in as both, at the chat beside the inbox. A script error fails the test."""
    if not (chromium := shutil.which("chromium")):
        give_up = pytest.fail if os.environ.get("REQUIRE_SERVERS") == "1" else pytest.skip
        give_up("Chromium is not installed: apt-get install chromium")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium, args=FLAGS)
        page, faults, asked = await (await browser.new_context()).new_page(), [], []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Policy" in line.text and faults.append(line.text))
        page.on("request", lambda sent: asked.append(sent.url + sent.headers.get("referer", "")))
        await page.goto(f"{site}/sign-in#{token('ana')},{token('staff-1')}")
        await page.wait_for_url("**/side-by-side")
        yield page
        assert {cookie["path"] for cookie in await page.context.cookies()} == {"/help"}
        await browser.close()
    assert faults == []
    assert not any("eyJ" in each for each in asked)


def button(frame, name):
    return frame.get_by_role("button", name=name, exact=True)


async def write(chat, text):
    await chat.get_by_label("Message", exact=True).fill(text)
    await button(chat, "Send").click()


async def test_a_refund_is_approved_and_an_unknown_one_resolved_with_no_reload(world, page):
    chat, console = page.frame("chat"), page.frame("console")
    await chat.evaluate("window.loadedOnce = true")
    world.model.answers.extend([propose(refund(60_000)), propose(refund(70_000, "A2"))])
    await write(chat, "Please refund 600")
    await expect(chat.locator("#plan")).to_contain_text("Refund 60000 cents on A1")
    await button(chat, "Confirm").click()
    await expect(console.locator(".item")).to_contain_text("Please refund 600")
    assert world.paid == []
    await button(console, "Approve").click()
    await expect(chat.locator("#log")).to_contain_text("Done: Refund 60000 cents on A1")
    await expect(console.locator(".notice")).to_contain_text("Completed")

    world.after = raising(TimeoutError("The provider did not answer"))
    await write(chat, "And 700 on the other")
    await button(chat, "Confirm").click()
    await console.get_by_text("Counter-offer").click()
    await console.get_by_label("cents").fill("2500")
    await button(console, "Send offer").click()
    await expect(chat.locator("#plan")).to_contain_text("Refund 2500 cents on A2")
    await button(chat, "Confirm").click()
    await expect(console.locator(".item.unknown")).to_contain_text("The provider did not answer")
    await expect(console.locator(".item.unknown")).to_contain_text(world.paid[-1][2])
    await console.get_by_label("It went through").check()
    await button(console, "Resolve").click()
    await expect(chat.locator("#log")).to_contain_text("Done: Refund 2500 cents on A2")
    assert world.amounts == [60_000, 2500]
    assert await chat.evaluate("window.loadedOnce")
    said = await world.agent.transcript(chat.url.partition("=")[2], user="ana")
    assert await chat.locator(".said p").all_text_contents() == [each.text for each in said]


async def test_markup_stays_text_and_every_page_fits_a_phone(world, site, page):
    chat, console = page.frame("chat"), page.frame("console")
    go_on = asyncio.Event()

    async def generate(request, on_text):
        answer = f'{{"next_state": "collect", "reply": "{MARKUP.replace(chr(34), chr(39))}"}}'
        await on_text(answer)
        await go_on.wait()
        return Response(answer)

    world.model.generate = generate
    await write(chat, MARKUP)
    await expect(chat.locator("#draft .model")).to_contain_text("<b>bold</b>")
    go_on.set()
    await write(chat, "person")
    await console.get_by_label("Reply").fill(MARKUP)
    await button(console, "Send reply").click()
    for frame in (chat, console):
        await expect(frame.locator(".said", has_text="<b>bold</b>")).to_have_count(3)
        await expect(frame.locator("main :is(b, img)")).to_have_count(0)

    del world.model.generate
    world.orders[MARKUP] = [MARKUP, 100_000]
    await world.agreed(refund(60_000, MARKUP), chat=MARKUP, user=MARKUP)
    await page.set_viewport_size({"width": 360, "height": 740})
    await page.goto(f"{site}/console")
    timeline = await page.get_by_text("Timeline").last.evaluate("link => link.href")
    for url in (f"{site}/console", f"{site}/console/conversations", timeline):
        await page.goto(url)
        await expect(page.locator("main")).to_contain_text(MARKUP)
        await expect(page.locator("main :is(b, img)")).to_have_count(0)
        assert await page.evaluate("document.documentElement.scrollWidth <= innerWidth")


async def test_a_long_chat_is_shown_in_parts_and_a_lost_answer_is_taken_once(world, site, page):
    for number in range(140):
        await world.say(f"Question {number}.", {"reply": "I see."})
    await page.goto(f"{site}/chat")
    await expect(page.locator("#log")).to_contain_text("Question 139.")
    await expect(page.locator("#log")).not_to_contain_text("Question 0.")
    await button(page, "Show earlier messages").click()
    await expect(page.locator(".said")).to_have_count(280)

    async def lose_the_answer(route):
        key = route.request.headers["idempotency-key"]
        await world.say("Refund it", propose(), id=key)
        await route.abort()

    await page.route("**/messages", lose_the_answer, times=1)
    await write(page, "Refund it")
    await expect(page.locator("#problem")).to_contain_text("connection was lost")
    await button(page, "Send").click()
    await button(page, "Decline").click()
    await expect(page.locator("#log")).to_contain_text("called that off")
    await expect(page.locator(".said.customer", has_text="Refund it")).to_have_count(1)


async def test_the_inbox_works_by_keyboard_and_never_from_another_site(world, site, page):
    first = await world.agreed(refund(60_000))
    world.wait(seconds=1)
    second = await world.agreed(refund(70_000, "B1"), chat="other", user="bo")
    elsewhere = FastAPI()
    form = f"""<form method="post" action="{site}/console/decide">
        <input name="id" value="{first.plan.id}"><button name="decision" value="reject">Win"""
    elsewhere.get("/")(lambda: HTMLResponse(form))
    async with serving(elsewhere) as url:
        await page.goto(url)
        await button(page, "Win").click()
        await expect(page.locator("h1")).to_have_text("Forbidden")

    await page.goto(f"{site}/console")
    place = await page.locator(".item").last.bounding_box()
    await world.agent.decline(first.plan.id, user="ana")
    await expect(page.locator(".item.gone")).to_have_count(1)
    assert await page.locator(".item").last.bounding_box() == place
    for key in ("j", "Tab", "Tab", "Enter"):
        await page.keyboard.press(key)
    await page.wait_for_url("**/console")
    await expect(page.locator(".notice")).to_contain_text("Completed")
    assert world.amounts == [70_000]
    await page.wait_for_load_state()
    await page.keyboard.type(f"/{second.reference}\n")
    await expect(page.locator("tbody tr")).to_contain_text(["Refund 70000 cents on B1"])
