export class Refusal extends Error {
  /** @param {Problem[]} problems */
  constructor(problems) {
    super(problems[0]?.message);
    this.problems = problems;
  }
}

/** @param {unknown} error @returns {Problem[]} */
export function problemsOf(error) {
  return error instanceof Refusal ? error.problems : [{ message: String(error) }];
}

/** A POST if there is a `body`. @param {string} path @param {object} [body] */
export async function send(path, body) {
  const options = body && { method: "POST", body: body instanceof Blob ? body : JSON.stringify(body) };
  const response = await fetch(`/api${path}`, options).catch(() => {
    throw new Refusal([{ message: "The server cannot be reached.", remedy: "see that `headwater serve` is running" }]);
  });
  if (response.status === 401) location.reload();
  if (!response.ok) throw new Refusal((await response.json()).errors);
  return response;
}

/** @template T @param {string} path @param {object} [body] @returns {Promise<T>} */
export async function api(path, body) {
  return (await send(path, body)).json();
}

/** @param {number} milliseconds */
export function pause(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}

/**
 * Calls `work` now, and then again and again until the user leaves. Only the first call's failure is passed on.
 * @param {AbortSignal} signal @param {number} milliseconds @param {() => Promise<unknown>} work
 */
export async function keepFresh(signal, milliseconds, work) {
  await work();
  const repeat = async () => {
    await pause(milliseconds);
    if (signal.aborted) return;
    if (!document.hidden) await work().catch(() => {});
    repeat();
  };
  repeat();
}
