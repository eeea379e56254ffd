# yaml-language-server: $schema=scenario.schema.json
title: While a person has the conversation, the model is not called
user: ana
steps:
  - customer: I want to talk to a person
    expect: {state: failed, outcome: handed_off, inbox: handoff}

  - customer: Hello? Refund A1001
    expect: {waiting_for: staff}

  - reviewer: reply
    text: Hello, how can I help?
    expect: {says: how can I help}

  - reviewer: release
    expect: {inbox: []}
