"""The `reservations` planner, which books whole workflows in advance."""
