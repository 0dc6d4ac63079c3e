// Talking to the camera app.

import { toast } from "./elements.js";

export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

// A failure carries its HTTP status, which is 0 if the app itself is out of reach.
export async function request(path, query = {}, options = {}) {
  const fail = (message, status) => Promise.reject(Object.assign(new Error(message), { status }));
  const response = await fetch(`api/${path}?${new URLSearchParams(query)}`, options).catch(() =>
    fail("the camera app does not answer", 0),
  );
  if (response.ok) return response;
  const isJson = response.headers.get("Content-Type") === "application/json";
  return fail(isJson ? (await response.json()).error : await response.text(), response.status);
}

export const get = async (path, query) => (await request(path, query, { signal: AbortSignal.timeout(20_000) })).json();

export async function post(path, body) {
  const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  return (await request(path, {}, options)).json();
}

// Send a correction, and say how it went. Returns whether it worked.
export async function correct(path, body, describe) {
  toast("Working…");
  try {
    const reply = await post(path, body);
    const isHidden = reply.pinned && path !== "pin";
    toast(describe(reply) + (isHidden ? ` Snapshot ${reply.pinned} is pinned, so answers stay as they were.` : ""));
    document.dispatchEvent(new Event("corrected"));
    return true;
  } catch (error) {
    toast(`That did not work: ${error.message}.`, true);
    return false;
  }
}

export async function forever(pause, work, onFailure = () => {}) {
  for (;;) {
    try {
      if (!document.hidden) await work();
    } catch (error) {
      onFailure(error);
      await sleep(1000);
    }
    await sleep(pause);
  }
}
