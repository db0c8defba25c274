"""Every write, and what may stop one. docs/order-of-writes.md explains the order."""
