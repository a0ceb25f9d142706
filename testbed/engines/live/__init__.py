"""What the emulate and ssh engines share: driving the broker against real agents, in real time."""
