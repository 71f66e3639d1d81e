"""Requests that turn Slurm's numbers into job ids, and back."""

from headrace.protocol import replies, requests
from headrace.server.rpc.calls import Call
from headrace.server.rpc.context import Context, reads


@reads(requests.GetNumbers)
def get_numbers(context: Context, call: Call, request: requests.GetNumbers) -> replies.Numbers:
    return {"numbers": context.engine.store.numbers.of_all(request.ids)}


@reads(requests.FindNumber)
def find_number(context: Context, call: Call, request: requests.FindNumber) -> replies.Numbers:
    find = context.engine.store.numbers.find
    return {"numbers": find(request.number, request.element, request.after, request.limit)}
