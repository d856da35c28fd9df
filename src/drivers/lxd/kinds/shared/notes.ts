export type ImportNotes = {
  /** The object was imported and has no mark of ours, so its name or id alone identifies it. */
  unmarked?: boolean;
};

export type EntryNotes = ImportNotes & {
  /** vmctl has begun to define it on the members of a cluster. Those definitions cannot carry a mark. */
  drafting?: boolean;
};
