"""What happens at a set time: deadlines, preemption, and the timers behind them."""
