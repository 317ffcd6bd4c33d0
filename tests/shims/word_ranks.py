"""An ordinary mrjob job: two steps, a combiner, SORT_VALUES and counters."""

from mrjob.job import MRJob
from mrjob.step import MRStep


class WordRanks(MRJob):
    SORT_VALUES = True

    def steps(self):
        return [
            MRStep(mapper=self.emit_words, combiner=self.sum_counts, reducer=self.group_by_initial),
            MRStep(reducer=self.select_top_words, jobconf={"mapreduce.job.reduces": 3}),
        ]

    def emit_words(self, _, line):
        self.increment_counter("text", "lines")
        for word in line.split():
            yield word, 1

    def sum_counts(self, word, counts):
        yield word, sum(counts)

    def group_by_initial(self, word, counts):
        self.increment_counter("text", "distinct words")
        yield word[0], f"{1_000_000 - sum(counts):07} {word}"

    def select_top_words(self, initial, ranked_words):
        # The result is correct only if `ranked_words` is sorted.
        yield initial, [entry.split()[1] for entry in ranked_words][:3]


if __name__ == "__main__":
    WordRanks.run()
