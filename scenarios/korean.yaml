# yaml-language-server: $schema=scenario.schema.json
title: A customer who writes in Korean
user: bo
steps:
  - customer: 주문 B2001 가방이 찢어져서 왔어요. 환불해 주세요
    model:
      - calls: {refund: {order_id: B2001, cents: 7500}}
        reply: 불편을 드려 죄송합니다.
    expect: {state: confirm}

  - customer: 네, 그런데 20달러만 환불해 주세요
    agrees: false
    model:
      - calls: {refund: {order_id: B2001, cents: 2000}}
    expect:
      plan: {refund: {cents: 2000}}
      ran: {refund: 0}

  - customer: 네
    expect: {outcome: completed, ran: {refund: 1}}
