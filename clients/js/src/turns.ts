/** Runs a limited number of tasks at once. Further ones wait, and start in the order they came. */
export class Turns {
  #free: number;
  readonly #waiting: (() => void)[] = [];

  constructor(limit: number) {
    this.#free = limit;
  }

  async run<T>(task: () => Promise<T>): Promise<T> {
    if (this.#free > 0) this.#free--;
    else await new Promise<void>((start) => this.#waiting.push(start));
    try {
      return await task();
    } finally {
      const startNext = this.#waiting.shift();
      if (startNext) startNext();
      else this.#free++;
    }
  }
}
