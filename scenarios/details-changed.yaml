# yaml-language-server: $schema=scenario.schema.json
title: If the order changes after the plan was shown, the yes no longer covers it
user: ana
steps:
  - customer: Refund order A1001
    model:
      - calls: {refund: {order_id: A1001, cents: 4999}}

  - customer: yes
    given:
      call: {refund: {order_id: A1001}}
      facts:
        currencies: {A1001: EUR}
        order:
          id: A1001
          item: Ceramic teapot
          status: delivered
          paid_cents: 4999
          refundable_cents: 4999
          currency: EUR  # It was in dollars.
          address: 12 Elm Street
          note: ""
    expect: {outcome: changed, ran: {refund: 0}}
