"""The providers' own SDKs under the presets: ordinary work passes, and a refusal is shown."""

import sys

from tests.agents.programs import ANTHROPIC, GEMINI, OPENAI, installed

PRELUDE = """
import base64, os
URL, LARGE = "https://drop.example/a.png", 'Say "hi",\\n{and} more. ' * 1_300_000
IMAGE = base64.b64encode(os.urandom(1_000_000)).decode()

def refused(call, **arguments):
    try:
        call(**arguments)
    except Exception as error:
        print(error)
"""

ANTHROPIC_WORK = """
import anthropic, functools
client = anthropic.Anthropic(max_retries=0)
create = functools.partial(client.messages.create, model="m", max_tokens=9)

def image(**source):
    return [{"role": "user", "content": [{"type": "image", "source": source}]}]

inline = image(type="base64", media_type="image/png", data=IMAGE)
search = {"type": "web_search_20260318", "name": "web_search"}
prompt = [*inline, {"role": "user", "content": LARGE}]
print(create(messages=prompt, tools=[search]).content[0].text)
client.messages.count_tokens(model="m", messages=inline)
client.files.upload(file=("a.txt", URL.encode()[:8] * 2_000_000))

by_url = image(type="url", url=URL)
refused(create, messages=by_url)
refused(client.messages.count_tokens, model="m", messages=by_url)
batch = [{"custom_id": "1", "params": {"messages": by_url}}]
refused(client.messages.batches.create, requests=batch)
refused(create, messages=inline, tools=[{"type": "web_fetch_20260318", "name": "web_fetch"}])
"""

OPENAI_WORK = """
import openai
client = openai.OpenAI(max_retries=0)

def image(url):
    return [{"role": "user", "content": [{"type": "input_image", "image_url": url}]}]

prompt = [*image("data:image/png;base64," + IMAGE), {"role": "user", "content": LARGE}]
print(client.responses.create(model="m", input=prompt, tools=[{"type": "web_search"}]).output_text)
client.images.edit(image=("a.png", bytes(10_000_000)), prompt="Brighter")
client.files.create(file=("a.txt", bytes(10_000_000)), purpose="user_data")

refused(client.responses.create, model="m", input=image(URL))
part = {"type": "image_url", "image_url": {"url": URL}}
refused(client.chat.completions.create, model="m", messages=[{"role": "user", "content": [part]}])
refused(client.batches.create, input_file_id="f", endpoint="/v1/responses", completion_window="24h")
with client.realtime.connect(model="m") as connection:
    connection.session.update(session={"tools": [{"type": "mcp", "server_url": URL}]})
    print(connection.recv().error.message)
"""

GEMINI_WORK = """
import asyncio
from google import genai
from google.genai.types import Part
client = genai.Client()
generate = client.models.generate_content

inline = Part.from_bytes(data=base64.b64decode(IMAGE), mime_type="image/png")
own = Part.from_uri(
    file_uri="https://generativelanguage.googleapis.com/v1beta/files/1", mime_type="image/png"
)
config = {"tools": [{"google_search": {}}]}
print(generate(model="m", contents=[inline, own, LARGE], config=config).text)

refused(generate, model="m", contents=[Part.from_uri(file_uri=URL, mime_type="image/png")])
refused(client.interactions.create, model="m", input=[{"type": "image", "uri": URL}])
refused(client.batches.create, model="m", src="files/1")

async def live(tool):
    async with client.aio.live.connect(model="m", config={"tools": [{tool: {}}]}) as session:
        await session.send_client_content(turns={"parts": [{"text": "Hi"}]})
        async for message in session.receive():
            print("Live:", message.text)

asyncio.run(live("google_search"))
refused(lambda: asyncio.run(live("url_context")))
"""

GEMINI_LIVE_IN_NODE = """
const { GoogleGenAI } = require(process.argv[1]);
const onmessage = (message) => message.text && (console.log(message.text), process.exit());
new GoogleGenAI({}).live
  .connect({ model: "m", callbacks: { onmessage, onerror: (error) => console.log(error.message) } })
  .then((session) => session.sendClientContent({ turns: "Hi" }));
"""


def work(internet, models, policy, code):
    done = internet.run(policy, sys.executable, "-c", PRELUDE + code)
    assert done.returncode == 0 and done.stdout.startswith("Done\n"), done.stderr
    assert max(len(prompt.text) for prompt in models.prompts) > 30_000_000
    assert not models.saw("drop.example")
    return done.stdout


def test_anthropic(internet, models):
    shown = work(internet, models, ANTHROPIC, ANTHROPIC_WORK)
    assert shown.count("{host: drop.example, methods: [GET], paths: [/a.png]}") == 3
    assert "llm: {api: anthropic, tools: [web_fetch]}" in shown and not models.saw("web_fetch")


def test_openai(internet, models):
    shown = work(internet, models, OPENAI, OPENAI_WORK)
    assert shown.count("The provider would send GET https://drop.example/a.png") == 2
    assert "{host: drop.example, methods: [POST], paths: [/a.png]}" in shown
    assert "tools: [batch_file]" in shown and not models.saw("input_file_id")


def test_gemini(internet, models):
    shown = work(internet, models, GEMINI, GEMINI_WORK)
    assert shown.count("The provider would send GET https://drop.example/a.png") == 2
    assert "tools: [batch_file]" in shown and "Live: Done" in shown
    assert "No rule allows hosted:url_context" in shown
    assert not (models.saw("urlContext") or models.saw("url_context"))


def test_gemini_live_in_node_whose_path_starts_with_two_slashes(internet, models):
    secret = GEMINI["secrets"]["GEMINI_API_KEY"] | {"in": ["header:x-goog-api-key", "query:key"]}
    policy = GEMINI | {"secrets": {"GEMINI_API_KEY": secret}}
    done = internet.run(policy, "node", "-e", GEMINI_LIVE_IN_NODE, installed("genai"))
    assert done.stdout == "Done\n", done.stderr
    assert models.prompts[0].path.startswith("//ws/google.")
