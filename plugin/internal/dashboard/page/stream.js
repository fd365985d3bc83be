// Follows the plugin's stream of frames, and notices when it stops.

// The plugin sends a heartbeat every two seconds. One that is suspended keeps its connection open, and only goes quiet.
const silenceLimitMs = 8000;
const retryDelayMs = 2000;

export class Stream {
  // frame is the newest one, with the last model that came.
  frame = {};
  // state is "connecting", "live" or "lost".
  state = "connecting";
  // lastHeard is when the plugin last sent anything.
  lastHeard = new Date();

  #onChange;
  #source;
  #timer;

  constructor(onChange) {
    this.#onChange = onChange;
  }

  start() {
    this.stop();
    if (this.state === "live") this.state = "connecting";
    this.#source = new EventSource("events");
    this.#source.addEventListener("message", (event) => this.#receive(JSON.parse(event.data)));
    this.#source.addEventListener("heartbeat", () => this.#noteSignOfLife());
    this.#source.addEventListener("error", () => this.#retry());
    this.#expectSignOfLife();
  }

  stop() {
    this.#source?.close();
    clearTimeout(this.#timer);
  }

  #receive(frame) {
    this.frame = { ...frame, model: frame.model ?? this.frame.model };
    this.state = "live";
    this.#noteSignOfLife();
    this.#onChange();
  }

  #noteSignOfLife() {
    this.lastHeard = new Date();
    this.#expectSignOfLife();
  }

  #expectSignOfLife() {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#retry(), silenceLimitMs);
  }

  // The browser's own retries stop for good after some errors, so the stream is opened anew.
  #retry() {
    this.stop();
    this.#timer = setTimeout(() => this.start(), retryDelayMs);
    this.state = "lost";
    this.#onChange();
  }
}
