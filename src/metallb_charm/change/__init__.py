"""Every write, and what may stop one. docs/contributing/order-of-writes.md has the order."""
