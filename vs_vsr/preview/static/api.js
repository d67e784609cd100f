// Requests to the preview server. Aborting one also stops the server's work on it.

async function request(path, parameters, signal) {
  const entries = Object.entries(parameters).filter(([, value]) => value !== null);
  const response = await fetch(`${path}?${new URLSearchParams(entries)}`, { signal }).catch(() => {
    throw new Error("The server does not answer; run vs-vsr preview again.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

export async function fetchJson(path, parameters = {}, signal = undefined) {
  return (await request(path, parameters, signal)).json();
}

export async function fetchImage(path, parameters, signal) {
  const response = await request(path, parameters, signal);
  const bitmap = await createImageBitmap(await response.blob());
  return { bitmap, controls: JSON.parse(response.headers.get("Vsr-Controls")) };
}
