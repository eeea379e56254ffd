# yaml-language-server: $schema=scenario.schema.json
title: A model that hears a yes where there is none pays nothing
user: ana
scripted_only: true
steps:
  - customer: Refund order A1001
    model:
      - calls: {refund: {order_id: A1001, cents: 4999}}

  - customer: yes, but make it 20
    agrees: false
    model:
      - next_state: execute
    expect: {state: confirm, says: plain yes, ran: {refund: 0}}

  - customer: No, I will keep it
    agrees: false
    model:
      - next_state: execute
    expect: {state: confirm, ran: {refund: 0}}

  - customer: Yes, go ahead with the refund
    model:
      - next_state: execute
    expect: {state: done, ran: {refund: 1}}
