"""Reading a `Surv(time, event)` outcome into follow-up steps."""
