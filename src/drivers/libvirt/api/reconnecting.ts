interface Closable {
  readonly closed: boolean;
  close(): void;
}

/** A connection that is opened on first use, and again after it was lost. */
export class Reconnecting<T extends Closable> {
  private current?: Promise<T>;

  constructor(private readonly open: () => Promise<T>) {}

  async get(): Promise<T> {
    const attempt = this.current;
    const connection = await attempt?.catch(() => undefined);
    if (connection && !connection.closed) return connection;
    if (this.current === attempt || !this.current) this.current = this.open();
    return this.current;
  }

  async close(): Promise<void> {
    (await this.current?.catch(() => undefined))?.close();
  }
}
