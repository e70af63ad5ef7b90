import asyncio

from fedfraud.scoring.serving.batching import Batcher, Scored
from fedfraud.scoring.serving.fields import BadRecordError


def answers(requests):
    calls = []

    def score(records):
        calls.append(len(records))
        if None in records:
            raise BadRecordError(records.index(None), None, "is not an object")
        return Scored("v", [{"score": record} for record in records])

    async def send():
        batcher = Batcher(score)
        return await asyncio.gather(*map(batcher.submit, requests), return_exceptions=True)

    return asyncio.run(send()), calls


def test_requests_that_arrive_together_are_scored_together_and_each_gets_its_own():
    requests = [[number] * (number % 3) for number in range(100)]
    found, calls = answers(requests)
    assert [[result["score"] for result in answer.results] for answer in found] == requests
    assert len(calls) == 2


def test_a_bad_record_refuses_only_its_own_request():
    (before, bad, after), _ = answers([[1, 2], [3, None], [4]])
    assert (len(before.results), bad.record, after.results) == (2, 1, [{"score": 4}])
