"""Messages that are lost, repeated, delayed and so reordered."""


class Network:
    def __init__(self, agenda, chance, note):
        self._agenda, self._chance, self._note = agenda, chance, note
        self.cut_off = set()  # hosts
        self.trouble = 0.0  # the chance of each mishap, for each message

    def send(self, host, deliver, *arguments):
        """To or from `host`, which is None for the head's own messages."""
        chance, copies = self._chance, 1
        if host in self.cut_off:
            return
        if chance.random() < self.trouble:
            self._note("message lost")
            return
        if chance.random() < self.trouble:
            self._note("message repeated")
            copies = 2
        for _ in range(copies):
            delay = chance.uniform(0.0002, 0.003)
            if chance.random() < 2 * self.trouble:
                self._note("message delayed")
                delay = chance.choice([0.05, 1, 70]) * chance.random()
            self._agenda.after(delay, deliver, *arguments)
