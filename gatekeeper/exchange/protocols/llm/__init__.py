"""Reads what a request to a model API would make the provider contact, for `llm:` rules.

reader      drives one request, or the messages of one WebSocket
request     the head, the content type and the coding of one request
prompt      finds the URLs and hosted tools in its JSON
vocabulary  what the keys and tools of each API mean
document    opens JSON one level at a time, and proves quickly that a part holds nothing
urls        turns a URL or a domain into an action of `policy.llm`
errors      words a refusal so that each provider's SDK shows it
"""
