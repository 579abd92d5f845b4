<?php

declare(strict_types=1);

namespace Seawall\Laravel;

use Illuminate\Cache\Lock as BaseLock;
use Seawall\Values;

/** A set value that holds its owner's name. */
final class Lock extends BaseLock
{
    public function __construct(private readonly Values $values, string $name, int $seconds, mixed $owner)
    {
        parent::__construct($name, $seconds, $owner === null ? null : (string) $owner);
    }

    public function acquire(): bool
    {
        return $this->values->add($this->name, $this->owner, $this->seconds > 0 ? $this->seconds : null);
    }

    public function release(): bool
    {
        return $this->values->deleteIf($this->name, $this->owner);
    }

    public function forceRelease(): void
    {
        $this->values->delete($this->name);
    }

    /**
     * Gives the lock more time, if it is still ours.
     *
     * The lock may change hands between the first check and the new TTL. The second check then says so, and the
     * other owner keeps the lock, with our TTL.
     */
    public function refresh(mixed $seconds = null): bool
    {
        $seconds ??= $this->seconds;
        return $this->getCurrentOwner() === $this->owner
            && $this->values->touch($this->name, $seconds > 0 ? (float) $seconds : null)
            && $this->getCurrentOwner() === $this->owner;
    }

    protected function getCurrentOwner(): ?string
    {
        return $this->values->get($this->name);
    }
}
