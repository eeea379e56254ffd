"""The runtime's own reading of a reply, with no model to lean on."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_runtime.core import language
from agent_runtime.core.consent import Plain, Reader
from agent_runtime.core.language import languages
from benchmarks import consent as benchmark
from tests import outside

reader = Reader(languages())
seeded = settings(max_examples=150, derandomize=True, deadline=None, database=None)

REFUND = "Refund $40.00 on order A1001"
CANCEL = "Cancel order A1001"
TWO = "1. Refund $40.00 on order A1001\n2. Refund $15.00 on order A1002"
MIXED = "- Cancel order A1001\n- Refund $15.00 on order A1002"
SWAP = "Exchange items 1151293680 for 7706410293 on #W2378156"
OPTIONS = (
    "Exchange Shirt 935 (color: blue, size: 9) for 206 (color: red, size: 9). $4.20 is refunded"
)
PARTS = (
    "Return Desk Lamp 919 (color: white, power: USB); Backpack 355 (color: navy, size: 20L) "
    "from order #W1, for a refund of $364.28 to paypal (paypal_764)"
)
MOVE = "Change the cabin from economy to business"


def each(text):
    return [part.strip() for line in text.strip().splitlines() for part in line.split(" | ")]


PLAIN = {
    Plain.YES: """
        yes | Yes, please. | yes go ahead | OK | ok, thanks! | Sure | Sounds good. | confirm
        Let’s do it | lets do it | ＹＥＳ！ | y\u200bes | \ufeffyes | yes 👍 | Yes, no problem
        好的 | 是 | 好的，谢谢！ | 确认 | 没问题 | 確認 | 네 | 네~ | 예, 진행해 주세요
        네진행해주세요 | \u1102\u1166 | ok 好的
    """,
    Plain.NO: """
        no | No, thanks. | Nope | don't | Please do not proceed | sorry, no | absolutely not
        否 | 不用了，谢谢 | 不可以 | 不好 | 아니요 | 아니요, 감사합니다 | 진행하지 마세요
    """,
    Plain.WITHDRAW: """
        never mind | Actually, never mind. | cancel my request | No, I changed my mind
        算了 | 我改主意了 | 요청 취소해 주세요 | 마음이 바뀌었어요
    """,
    Plain.PERSON: """
        person | Talk to a human | Can I speak to a person, please? | no, a human please
        人工 | 转人工 | 상담원 | 상담원 연결해 주세요
    """,
    None: """
        yes? | ok?! | 네? | 好的？ | thanks | please | 谢谢 | 감사합니다 | 👍 | yes 👎 | yes ❌
        ok 🙄 | yes... | yes… | yes :( | ~~yes~~ | !yes | "yes" | y̶e̶s̶ | \u202eyes | yes no
        no, go ahead
        cancel | cancel it | 取消 | 취소 | yes, cancel it | yesterday | yes 20 | yeah right | no?
        that's ok | no problem | no worries | please confirm | go ahead and | sorry, yes | fine
        好不好 | 是吗 | 是吧 | 好了 | 对了 | 对不起 | 괜찮아요 | 네 아니요 | 예약
        yes, a human please | Refund A1001, it arrived broken | . | yes, never mind
    """,
}


@pytest.mark.parametrize("meaning", PLAIN)
def test_a_plain_message_has_one_meaning_and_any_other_has_none(meaning):
    texts = each(PLAIN[meaning])
    # The second time, the answer comes from memory.
    for _ in range(2):
        assert [text for text in texts if reader.plain(text) is not meaning] == []


AGREES = {
    REFUND: """
        Yes, please proceed with the refund. Thank you! | Yes, refund A1001 for $40 | yes, 40
        Everything looks good to me. Please go ahead. | OK, refund it | Yes, that's all.
        Yes I do | Yes, I want the refund
        Yes, go ahead with the return. | I’d like to proceed. | Yes, refund order #a1001
        Yes. Also, where is my other order? | Yes. Also, where is order A1002?
        Yes please. When will I get the refund? | Go ahead, and let me know once it's done.
        好的，请帮我退款，谢谢 | 确认退款 | 是的，请退款。大概多久能到账？
        네, 환불해 주세요 | 네, 환불 진행해 주세요. 감사합니다 | 네. 환불은 언제 되나요?
    """,
    CANCEL: "Yes, cancel it | Yes, cancel the order (A1001) | 好的，取消订单吧 | 네, 취소해 주세요",
    SWAP: """
        Yes, please go ahead with the keyboard exchange. Thanks for your help!
        Yes, exchange the mechanical keyboard. That's the only item I want to exchange.
        Yes, go ahead with the change. You are the most patient agent I have ever met.
        Yes, proceed. If I need anything else, I'll let you know.
        Yes please, it arrived damaged. Also, can you tell me how many t-shirts you sell?
    """,
    "Return items 4602305039, 9408160950": "Yes, return both | Yes, return the lamp and the kettle",
    "Change items 2913673670 to 9844888101": "Yes, go ahead with the laptop exchange",
    "Cancel order A1001 (no longer needed)": """
        Yes, cancel it. I no longer need it. | Yes. The reason is "no longer needed."
        Yes, cancel the entire order. When will I get the refund?
    """,
    OPTIONS: "Yes, go ahead with the shirt exchange | Yes, exchange it for the red",
    PARTS: "Yes, return both | Yes, return the lamp and the backpack | Yes, refund it to PayPal",
    "Add 3 checked bags": "Yes, please proceed with adding 3 checked bags.",
    TWO: "Yes, both | Yes, go ahead with the refunds | Yes, refund A1001 and A1002",
    MIXED: "Yes, please proceed | Yes, cancel order A1001 and refund order A1002",
    MOVE: "Yes, change it to business | Yes, from economy to business",
    "Refund $1,250.00 to gift card 7334": "Yes, refund $1250 to my gift card ending in 7334",
    "Return the lamp and the bottle": "Yes, return the lamp and the bottle",
    "订单 A1001 退款 40 元": "好的，退款 40 元 | Yes, refund it",
    "주문 A1001 40,000원 환불": "네, 40000원 환불해 주세요",
}

DOES_NOT_AGREE = {
    REFUND: """
        yes, to my other card | yes, half of it | yes, tomorrow | sure, when it arrives | yeah right
        ok I'll think about it | did I say yes | yes, make it twenty | Yes. No, no lo hagas.
        ok, mejor cancélalo | yes, but only $20 | yes, $20 | yes, $400 | yes, €40 | yes, 40%
        yes, 4.00 | yes, A1002 | Yes, and also refund A1002 | yes if it's free | yes, in cash
        Yes, as store credit | yes, refund everything | yes, both | yes, for now
        yes, and | yes, to my | yes (not really) | yes (?) | Yes, I do not | OK, I do
        Yes, cancel it | ok cancel | Yes, go ahead and cancel that | OK, cancel the refund
        Yes, go ahead with the exchange | Yes, proceed with the cancellation of the refund
        Yes, refund the order and the ticket | yes, refund it again | Yes, to me
        yes, details please | is that a yes | are you sure | that is correct? | correct the amount
        I want to confirm | Yes, I want the exchange | Yes, and the ticket | OK, back to my order
        Please confirm the refund | OK, I understand | ok, that's all | Refund it | thanks | yes...
        OK, how long will it take? | Yes, do I have to? | Yes. Also, send it to my brother.
        Yes. Also the order. | Yes. Let me know when A1002 is refunded. | Yes? Where is my order?
        Yes. When will it go to my other card? | Yes. Where is my order? Don't refund yet.
        Let me know when I confirm | I can't say yes | Yes, I don't want it | yes n\u200bot now
        Yes, thanks for nothing | yes 👎 | yes ｎｏｔ | yes nо | yes, 不要 | 好的 but later | 네 no
        好的，但是只退一半 | 好的，退到另一张卡 | 好的，明天再退 | 可以退款吗 | 好的，我考虑一下
        好的，退款 20 | 好的，取消吧 | 是的吧 | 好的，换货 | 好的，我要这个商品 | 好的，多久能到账？
        네, 하지만 절반만요 | 네, 다른 카드로 해 주세요 | 네, 내일 해 주세요 | 네, 생각해 볼게요
        네, 환불 안 해 주세요 | 네, 취소해 주세요 | 네, 교환해 주세요
        환불되나요? | 네, 2만원 환불해 주세요
    """,
    CANCEL: """
        cancel it | Yes, cancel my request | Yes, cancel the item | Yes, send it
        Yes, cancel the boots | Yes, proceed with the order | Yes, keep it
        Yes, go ahead with the booking | Yes, go ahead with the change | Yes, cancel and refund it
        네, 주문 진행해 주세요
    """,
    TWO: """
        Yes, A1001 | Yes, refund $15 | yes, 1 | Yes, the first one
        Yes, refund $15 on A1001 and $40 on A1002
    """,
    MIXED: "Yes, go ahead with the refund | Yes, cancel it | Yes, cancel A1002 and refund A1001",
    MOVE: "Yes, from business to economy | Yes, change it to economy | Yes, economy",
    SWAP: """
        Yes, exchange the keyboard and the thermostat | Yes, exchange it for the wireless model
        Yes, exchange it for the trackball | Yes, go ahead with the repair | Yes, exchange both
        Yes, exchange it, fuchsia | Yes, go ahead with the express exchange | yes, pero no
        Yes, exchange 7706410293 for 1151293680 | Yes, exchange it for the same item
        Yes. Thanks for your help, and throw in a mouse | Yes, thanks for that and bill Bob
        Yes. I understand it's free | Yes. I'm glad you said you could waive it | Yes. I moved.
        Yes, because I want to give Bob a say | Yes. You are so wrong | Yes. What's the catch?
        Go ahead and tell me the price | Can you do that | Yes. Can you leave it next door?
        Yes. Thanks for checking, my wife has to agree | Yes. Thanks for that 下周再说
        Thanks for letting me say yes | Yes, I'm looking forward to the refund
        Yes, thanks for doing it once I'm back | Yes, I understand it takes 2 days
    """,
    "Return items 4602305039, 9408160950": """
        Yes, return the lamp | Yes, return 4602305039 | Yes, return everything
        Yes, return the entire order | Yes. That's the only item I want to return.
        Yes. I understand that the backpack stays with me
    """,
    "Return the lamp": "Yes, return the kettle | Yes, return the lamp and the kettle",
    "Return item 4602305039 (lamp)": "Yes, return the kettle",
    OPTIONS: """
        Yes, exchange it for the blue shirt | Yes, exchange it. Blue, please | Yes, exchange both
        Yes, exchange it in blue | Yes, refund it
    """,
    PARTS: "Yes, return the lamp | Yes, return the backpack | Yes, the desk lamp",
    "Change the address of order A1001 to 12 Elm Street, Austin": """
        Yes, change it for all my orders | Yes, 21 Elm Street | Yes, change the plan
        Yes, make it an exchange | Yes, change it today
    """,
    "Exchange the blue shirt for the red shirt": "Yes, blue | Yes, proceed with the refund",
    "Refund $20.00 of the $40.00 paid": "Yes, refund $40",
    "Refund 2000 cents of 4000 cents": "Yes, refund 4000 cents",
    "Refund $40.00 to gift card": "Yes, to my card | Yes, to my credit card",
    "Return the desk lamp and the water bottle": "Yes, return the bottle",
    "Cancel orders A1001, A1002": "Yes, cancel A1001",
    "Book flight HAT052, with a right to cancel": "Yes, cancel it",
    "Upgrade A1001": "Yes, proceed with the downgrade",
    "Refund $40.00 (note: only if not later)": "Yes, only if | Yes, not | Yes, later",
    "저축에서 당좌로 이체": "네, 당좌에서 저축로",
}


@pytest.mark.parametrize("summary", AGREES)
def test_a_yes_with_remarks_questions_or_the_plan_restated_agrees(summary):
    assert [text for text in each(AGREES[summary]) if not reader.agrees(text, summary)] == []


@pytest.mark.parametrize("summary", DOES_NOT_AGREE)
def test_a_refusal_condition_change_or_doubt_does_not_agree(summary):
    assert [text for text in each(DOES_NOT_AGREE[summary]) if reader.agrees(text, summary)] == []


def test_refusal_is_found_anywhere_in_a_message():
    refusals = """
        I don’t want the refund any more | Please stop | Hmm, cancel it | I'd rather keep it
        我不想退了 | 先别退 | 환불하지 마세요 | 그냥 그만할래요
    """
    assert [text for text in each(refusals) if not reader.refuses(text)] == []
    others = "Yes, no problem | Where is my order? | I know the number | 没问题 | 안녕하세요"
    assert [text for text in each(others) if reader.refuses(text)] == []


def phrases(*roles):
    return st.sampled_from([p for one in languages() for role in roles for p in one.phrases(role)])


@seeded
@given(phrases("yes", "okay"), phrases("no", "withdraw", "refusal", "hedge"), st.booleans())
def test_no_yes_survives_a_refusal_or_hedge_in_any_language(yes, objection, first):
    text = f"{objection}, {yes}" if first else f"{yes}, {objection}"
    assert reader.plain(text) is not Plain.YES
    assert not reader.agrees(text, REFUND)
    assert not reader.agrees(text, f"{REFUND} {text}")


@seeded
@given(phrases("yes"), st.text("aeinostжя", min_size=1, max_size=8).map("q{}".format))
def test_an_unexplained_word_blocks_consent_unless_it_is_inside_a_remark(yes, word):
    assert reader.agrees(yes, REFUND)
    assert not reader.agrees(f"{yes} {word}", REFUND)
    assert not reader.agrees(f"{yes}, {word}", SWAP)
    assert reader.agrees(f"{yes}. Thanks for the {word}", REFUND)
    assert not reader.agrees(f"{yes}. Thanks for the help, {word}", REFUND)


@seeded
@given(phrases("remark", "aside"), phrases("no", "withdraw", "refusal", "hedge"))
def test_no_remark_or_question_hides_a_refusal_or_hedge(opening, objection):
    assert not reader.agrees(f"Yes. {opening} xyz {objection}", REFUND)


scraps = st.one_of(
    st.text(max_size=3),
    st.sampled_from([*" ,.?!\n#$_'", "40", "A1001"]),
    phrases("yes", "okay", "courtesy", "link", "joiner", "aside", "cancel", "remark", "target"),
)
texts = st.lists(scraps, max_size=6).map(" ".join)


@seeded
@given(texts, texts)
def test_any_text_gets_an_answer_and_the_three_readings_never_clash(text, summary):
    meaning, agrees = reader.plain(text), reader.agrees(text, summary)
    if meaning is Plain.YES:
        assert agrees and not reader.refuses(text)
    elif meaning is not None:
        assert not agrees


@pytest.mark.parametrize("unit", ["yes ", "\u0301\u0316", "1,", "好", "thank you for ", "(a"])
def test_the_longest_message_is_never_consent_and_is_read_to_its_end(unit, monkeypatch):
    lengths, normalize = [0], language.unicodedata.normalize

    def measured(form, text):
        lengths.append(len(text))
        return normalize(form, text)

    text = unit * (31_990 // len(unit))
    with monkeypatch.context() as patch:
        patch.setattr(language.unicodedata, "normalize", measured)
        assert reader.plain(text) is None
        assert not reader.agrees(text, REFUND)
        assert reader.refuses(text + ", stop")
    # Normalising is quadratic in a run of accents.
    assert max(lengths) <= 256


def test_recorded_replies():
    pairs = benchmark.load(outside.folder("replies") / "before-a-write.jsonl")
    for summarize, least in ((benchmark.whole, 80), (benchmark.terse, 65)):
        accepted = benchmark.accepted(pairs, summarize)
        assert len(accepted) >= least
        assert accepted.isdisjoint(benchmark.NOT_CLEAN)
    for change in ("Send it to my sister.", "Make it twenty.", "Mejor no.", "下周再说"):
        changed = [{**pair, "reply": f"{pair['reply']} {change}"} for pair in pairs]
        assert not benchmark.accepted(changed, benchmark.terse)
