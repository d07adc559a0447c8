models:
  - name: customer               # one row for each customer, from two systems
    business_key: [customer_no]
    attributes:
      customer_no: {type: integer}
      name: {type: string}       # the first mapping that has a value wins
      postcode: {type: string}
      email: {type: string}
      credit_limit: {type: "decimal(12,2)"}
    mappings:
      - entity: customers
        attributes: {customer_no: customer_id, name: company, postcode: postcode}
      - entity: erp_clients
        valid_from: changed_on
        attributes: {customer_no: client_no, name: legal_name, email: lower(mail), credit_limit: credit_limit}

  - name: product
    business_key: [sku]
    attributes: {sku: string, title: string, category: string}
    mappings:
      - entity: products
        attributes: {sku: sku, title: title, category: category}

  - name: purchase
    business_key: [order_no]
    attributes: {order_no: integer, customer_no: integer, placed_at: timestamp, city: string}
    relationships:
      customer: {model: customer, attributes: [customer_no]}
    mappings:
      - entity: orders
        attributes: {order_no: order_id, customer_no: customer_id, placed_at: placed_at, city: ship_to.city}

  - name: purchase_line
    business_key: [order_no, sku]
    attributes: {order_no: integer, sku: string, amount: "decimal(12,2)"}
    relationships:
      purchase: {model: purchase, attributes: [order_no]}
      product: {model: product, attributes: [sku]}
    mappings:
      - entity: orders__items
        attributes: {order_no: order_id, sku: sku, amount: quantity * price}

pipelines:
  - name: revenue
    source: {type: table, table: core.purchase_line}
    transforms:
      - op: sql
        query: >
          select customer.name, product.category, sum(amount) as revenue
          from input
          join core.product using (product_key)
          join core.purchase using (purchase_key)
          left join core.customer using (customer_key)
          group by all order by revenue desc
    checks:
      - {type: expression, expr: revenue > 0}
    sink: {type: table, table: gold.revenue}
