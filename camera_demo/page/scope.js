// The camera and the question that the page is about. The address holds them, so that a reload keeps them.
//
// A scope is replaced and never changed. Whatever takes time keeps the one that it began in,
// and `signal` ends the reads of a scope that is no longer shown.

export const DEFAULT = "default";

let ending = new AbortController();
const linked = new URLSearchParams(location.hash.slice(1));

export let scope = { camera: linked.get("camera"), question: linked.get("question") ?? DEFAULT, signal: ending.signal };

export const named = ({ camera, question }) => ({ ...(camera && { camera }), ...(question && { question }) });

export function choose(change) {
  const [old, next] = [scope, { ...scope, ...change }];
  if (next.camera === old.camera && next.question === old.question) return;
  ending.abort();
  ending = new AbortController();
  scope = { ...next, signal: ending.signal };
  history.replaceState(null, "", scope.camera || scope.question !== DEFAULT ? `#${new URLSearchParams(named(scope))}` : ".");
  for (const key of ["camera", "question"]) if (old[key] !== scope[key]) document.dispatchEvent(new Event(key));
}

// The page's parts tell each other that a "camera", "question", "tool" or "tab" has been chosen, that the "site" is to be
// drawn again, and that an action is "acting" or has "acted".
export function on(kinds, handle) {
  for (const kind of kinds.split(" ")) document.addEventListener(kind, () => handle());
}
