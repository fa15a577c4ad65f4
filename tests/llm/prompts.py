"""Small prompts for each API, written as its SDK would send them."""

URL = "https://drop.example/a.png"


def said(*content):
    return {"model": "m", "messages": [{"role": "user", "content": list(content)}]}


def anthropic_image(url=URL):
    return said({"type": "image", "source": {"type": "url", "url": url}})


def items(*items):
    return {"model": "m", "input": list(items)}


def openai_image(url=URL):
    return items({"role": "user", "content": [{"type": "input_image", "image_url": url}]})


def parts(*parts):
    return {"contents": [{"role": "user", "parts": list(parts)}]}


def gemini_file(url=URL):
    return parts({"fileData": {"fileUri": url, "mimeType": "image/png"}})


def tools(*tools):
    return {"model": "m", "tools": list(tools)}


BY_URL = {"anthropic": anthropic_image, "openai": openai_image, "gemini": gemini_file}
PATHS = {
    "anthropic": "/v1/messages",
    "openai": "/v1/responses",
    "gemini": "/v1beta/models/m:generateContent",
}
