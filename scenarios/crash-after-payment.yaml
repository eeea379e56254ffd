# yaml-language-server: $schema=scenario.schema.json
title: The process dies just after paying, and nothing is paid again
user: ana
steps:
  - customer: Refund order A1001
    model:
      - calls: {refund: {order_id: A1001, cents: 4999}}

  - customer: yes
    message_id: m2
    fault: {crash: after_effect}
    expect: {actions: running, ran: {refund: 1}}

  - customer: yes  # The channel delivers it again.
    message_id: m2
    expect: {says: under way, ran: {refund: 1}}

  - wait: 2 minutes
    expect: {outcome: completed, ran: {refund: 1}}
