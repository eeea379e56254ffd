"""An agent of one tool, `act`, and no model."""

from agent_runtime import Agent, Policy, Risk, Tool


def agent_with(function, *rules, risk=Risk.WRITE, facts=None, **options):
    only = Tool(function, risk=risk, name="act", **{"resource": "r:{user}", **options})
    if facts:
        only.facts(facts)
    policy = Policy(version="1", allow=[] if rules else [only])
    for rule in rules:
        policy.rule(only)(rule)
    return Agent(None, tools=[only], policy=policy, store="memory://")


async def act(agent, key="k", **args):
    return await agent.invoke("act", args, user="ana", key=key)


def nothing():
    pass
