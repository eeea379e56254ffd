# yaml-language-server: $schema=scenario.schema.json
title: A payment that times out stays unknown until it is found by its key
user: ana
steps:
  - customer: Refund order A1001
    model:
      - calls: {refund: {order_id: A1001, cents: 4999}}

  - customer: yes
    fault: {timeout: after_effect}
    expect:
      state: execute
      actions: unknown
      waiting_for: reconciliation
      says: may have gone through

  - wait: 1 minute
    expect: {outcome: completed, says: Done, ran: {refund: 1}}
