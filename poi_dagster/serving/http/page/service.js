// Calls the service, and puts whatever goes wrong into words.

const PATIENCE_SECONDS = 90;
let key = "";

/** `field` names the request's field at fault. `mayPass` says that the same request could work later. */
export class Problem extends Error {
  constructor(message, { field = null, mayPass = false, needsKey = false } = {}) {
    super(message);
    Object.assign(this, { field, mayPass, needsKey });
  }
}

export function useKey(text) {
  // A header holds bytes, and the service compares those of UTF-8.
  key = String.fromCharCode(...new TextEncoder().encode(text));
}

/** The reply's JSON. It never returns once `signal` has been aborted. */
export async function call(path, signal, body) {
  const timeout = AbortSignal.timeout(PATIENCE_SECONDS * 1000);
  let response, text;
  try {
    response = await fetch(path, {
      headers: { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) },
      signal: AbortSignal.any([signal, timeout]),
      ...(body && { method: "POST", body: JSON.stringify(body) }),
    });
    text = await response.text();
  } catch {
    const message = timeout.aborted
      ? `The service did not answer within ${PATIENCE_SECONDS} seconds.`
      : "The service cannot be reached. Check that poi serve is running.";
    throw new Problem(message, { mayPass: true });
  }
  signal.throwIfAborted();
  const reply = parsed(text);
  if (response.ok && reply) return reply;
  throw problemOf(response.status, reply?.detail?.[0]);
}

function parsed(text) {
  try {
    return JSON.parse(text);
  } catch {
    return null;
  }
}

/** `fault` is missing if the reply is not the service's own, such as a proxy's. */
function problemOf(status, fault) {
  if (status === 401) {
    return new Problem(key ? "That is not the API key." : "This service needs its API key.", { needsKey: true });
  }
  if (!fault?.msg) {
    return new Problem(`The service could not answer (status ${status}). Its log may say why.`, { mayPass: true });
  }
  if (status === 404 && !fault.loc.length) return new Problem("The service has nobody with that id.");
  // An unknown user is known from their first check-in on.
  const mayPass = status >= 500 || (status === 404 && fault.loc[1] !== "poi_id");
  return new Problem(fault.msg, { field: fault.loc[1], mayPass });
}
