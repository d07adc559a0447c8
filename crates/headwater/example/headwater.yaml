# yaml-language-server: $schema=headwater.schema.json
name: shop
include: [warehouse.yaml]        # the models, and a gold table

sources:
  - name: drop
    type: staging                # reads staging/<entity>/ beside this file

entities:
  - name: customers              # from the CRM; each delivery is the whole table
    source: {name: drop}
    settings:
      keys: [customer_id]
      fields:
        card: {mask: last4}

  - name: erp_clients
    source: {name: drop}
    settings: {keys: [client_no]}

  - name: products
    source: {name: drop}
    settings: {keys: [sku]}

  - name: orders                 # each file holds new and changed orders
    source: {name: drop}
    settings:
      keys: [order_id]
      silver_type: upsert
      normalization: lists       # `items` becomes the table orders__items
      fields:
        items.price: {type: "decimal(10,2)"}
