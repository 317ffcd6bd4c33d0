// The client of the server's JSON API.

const TOKEN = new URLSearchParams(location.search).get("token");

/** An error response from the server, as opposed to a network failure. */
class HttpError extends Error {}

/** Fetches `/api/${path}`. `query` holds further parameters, each with a leading "&". */
async function fetchJson(path, query = "") {
  const response = await fetch(`/api/${path}?token=${encodeURIComponent(TOKEN)}${query}`);
  if (!response.ok) throw new HttpError(await response.text());
  return response.json();
}
